"""The scenarios that have a target. Each takes a rig and yields findings."""

from statistics import median

import httpx2

from bench import machine, tools
from bench.findings import Finding
from bench.folder import write_config
from bench.load import calling, listing, run_load
from bench.rig import bearer
from emcp_bus.demo.client import build_request
from emcp_bus.errors import BusError
from tests.support import RunningBus

READ = calling("bench.read")
LEGACY = "2025-11-25"


def reads(rig):
    _, nginx, fastmcp, bus = rig.race(READ, rig.direct(), rig.nginx(), rig.fastmcp(), rig.bus())
    yield Finding("Reads: calls/s over FastMCP's", bus.per_second / fastmcp.per_second, "x", 10)
    yield Finding("Reads: CPU a call over nginx's", bus.cpu_us / nginx.cpu_us, "x")


def writes(rig):
    fastmcp, bus = rig.race(calling("bench.write"), rig.fastmcp(), rig.bus())
    ratio = bus.per_second / fastmcp.per_second
    yield Finding("Side effects: calls/s over FastMCP's", ratio, "x", at_least=8)


def latency(rig):
    contenders = rig.direct(), rig.nginx(), rig.fastmcp(), rig.bus()
    direct, _, fastmcp, bus = rig.race(READ, *contenders, connections=1)
    share = (bus.p50_us - direct.p50_us) / (fastmcp.p50_us - direct.p50_us)
    yield Finding("One connection: added latency over FastMCP's", share, "x", at_most=1 / 3)


def transports(rig):
    streaming, secure = rig.backend(), rig.backend()
    over_tls = {"url": secure.tls_url, "ca_file": str(secure.ca_file)}
    others = [
        _in_a_legacy_session(rig.bus("Handshake-era client")),
        rig.bus("SSE replies", backend=streaming, reached_by={"url": f"{streaming.base_url}/sse"}),
        rig.bus("TLS to the backend", backend=secure, reached_by=over_tls),
    ]
    plain, *samples = rig.race(READ, rig.bus(), *others)
    for other, sample in zip(others, samples, strict=True):
        ratio = sample.cpu_us / plain.cpu_us
        yield Finding(f"{other.name}: CPU over a plain read's", ratio, "x", at_most=1.5)


def _in_a_legacy_session(contender):
    headers = {"Accept": "application/json, text/event-stream", **contender.credentials(0)[0]}
    client = {"name": "bench", "version": "1"}
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": client}

    def post(**message):
        body = {"jsonrpc": "2.0", **message}
        reply = httpx2.post(contender.url, json=body, headers=headers, trust_env=False)
        return reply.raise_for_status()

    if session := post(id=0, method="initialize", params=hello).headers.get("mcp-session-id"):
        headers["Mcp-Session-Id"] = session
    headers |= {"MCP-Protocol-Version": LEGACY, "Content-Type": "application/json"}
    post(method="notifications/initialized")
    contender.build = lambda method, params: (
        headers,
        {"jsonrpc": "2.0", "method": method, "params": params},
    )
    return contender


def large(rig):
    fastmcp, bus = rig.race(calling("bench.large"), rig.fastmcp(), rig.bus())
    ratio = bus.per_second / fastmcp.per_second
    yield Finding("100 KB results: calls/s over FastMCP's", ratio, "x", at_least=5)


def huge(rig):
    bus, work = rig.bus(), calling("bench.huge")
    run_load(bus, READ, 1, 1)
    before = machine.memory(bus.pid, "VmRSS")
    headers, body = build_request(work.method, work.params)
    headers |= bus.credentials(0)[0]
    reply = httpx2.post(bus.url, json=body, headers=headers, timeout=60, trust_env=False)
    if tools.answer("bench.huge") not in reply.text:
        raise BusError(f"The 20 MB result did not arrive whole: {reply.text[:400]}")
    growth = (machine.memory(bus.pid, "VmHWM") - before) / work.least_size
    yield Finding("A 20 MB result: memory over its size", growth, "x", at_most=3)


def scale(rig):
    big = rig.bus("bus, large setup", tool_count=5000, client_count=1000)
    big.credentials = bearer(*(rig.issuer.token(n % 1000, n) for n in range(10_000)))
    _use_every_token(big, 10_000)
    small, large_setup = rig.race(READ, rig.bus(), big)
    what = "5,000 capabilities, 1,000 clients, 10,000 tokens: CPU over the small setup's"
    yield Finding(what, large_setup.cpu_us / small.cpu_us, "x", at_most=1.15)


def _use_every_token(contender, count):
    """Each run starts from the first token, so one run has to get through them all."""
    seconds = 1 + count // 2000
    while run_load(contender, READ, 32, seconds).per_second * seconds < count:
        seconds *= 2


def lists(rig):
    fastmcp, bus = rig.race(listing(500), rig.fastmcp(500), rig.bus(tool_count=500), connections=2)
    ratio = bus.per_second / fastmcp.per_second
    yield Finding("A 500-tool list: lists/s over FastMCP's", ratio, "x", at_least=20)


def apply(rig):
    backend, sizes = rig.backend(5000), (5, 1000, 5000)
    runs = [[_cpu_to_apply(rig, backend, size) for size in sizes] for _ in range(rig.rounds)]
    start_up, middle, largest = map(median, zip(*runs, strict=True))
    growth = (largest - start_up) / (middle - start_up) / 5
    yield Finding("apply, 5,000 capabilities and 1,000 clients: CPU", largest, " s")
    yield Finding("apply: CPU a capability at 5,000 over that at 1,000", growth, "x", at_most=1.5)


def _cpu_to_apply(rig, backend, size):
    sizes = {"tool_count": size, "client_count": size // 5}
    folder = write_config(rig.new_folder(), rig.issuer, {"url": backend.url}, **sizes)
    return machine.with_cpu_of_children(RunningBus(folder).emcp, "apply")[1]


def slow(rig):
    backend = rig.backend()
    bus = rig.bus(backend=backend)
    rig.samples[bus.name] = run_load(bus, calling("bench.slow"), 2000, 5 * tools.SLOW_SECONDS)
    most = backend.counts()["most in flight"]
    peak = machine.memory(bus.pid, "VmHWM") / 1e6
    yield Finding("Slow calls at the backend at once, none failing", most, "", at_least=2000)
    yield Finding("Slow calls: peak memory", peak, " MB", at_most=300)


def crowd(rig):
    """Ever new subjects, each with a token and a counter, until what a worker caches is full."""
    limits = [{"calls": 10**7, "per": "1m"}, {"calls": 10**7, "per": "1m", "by": "subject"}]
    bus, each_time = rig.bus(profile={"limits": limits}), 20_000
    run_load(bus, READ, 32, 1)
    sizes = [machine.memory(bus.pid, "VmRSS") / 1e6]
    for first in range(0, 9 * each_time, each_time):
        subjects = range(first, first + each_time)
        bus.credentials = bearer(*(rig.issuer.token(subject=n) for n in subjects))
        _use_every_token(bus, each_time)
        sizes.append(machine.memory(bus.pid, "VmRSS") / 1e6)
    yield Finding("180,000 subjects: memory added", sizes[-1] - sizes[0], " MB")
    yield Finding(
        "180,000 subjects: added by the last 40,000", sizes[-1] - sizes[-3], " MB", at_most=10
    )


def aged(rig):
    """The old store starts with ten times the calls that the young one will end with."""
    limits = [{"calls": 10**7, "per": "1m"}, {"calls": 10**7, "per": "24h", "by": "subject"}]
    young, old = (
        rig.bus(name, profile={"limits": limits}) for name in ("young store", "old store")
    )
    for bus, subjects in ((young, 500), (old, 5000)):
        measured_with = bus.credentials
        bus.credentials = bearer(*(rig.issuer.token(subject=n) for n in range(subjects)))
        _use_every_token(bus, subjects)
        bus.credentials = measured_with
    run_load(old, READ, 32, 10 * (2 + rig.seconds * rig.rounds))
    before, after = rig.race(READ, young, old)
    what = f"{old.answered / young.answered:.0f}x the audit rows, 10x the counters: CPU a call"
    yield Finding(what, after.cpu_us / before.cpu_us, "x", at_most=1.1)


SCENARIOS = (
    reads,
    writes,
    latency,
    transports,
    large,
    huge,
    scale,
    lists,
    apply,
    slow,
    crowd,
    aged,
)

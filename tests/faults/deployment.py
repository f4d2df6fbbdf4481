"""Two replicas in production mode behind nginx, with all that they depend on."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from emcp_bus.demo.client import build_request
from tests.faults import parts
from tests.faults.backend import SCHEMA
from tests.gateway.rig import Answer, Bus, verdict
from tests.support import wait_until, write_files
from tests.support.idp import AUDIENCE
from tests.support.policies import capability, files_of, profile
from tests.support.postgres import Postgres
from tests.support.scraping import Scrape

BUDGET = 50
"""For each subject of the client `spender`."""
CALLS = 3
"""For each subject of the client `counted`."""
MAX_REVOKED = 40
SLOW_SECONDS = 6


class Deployment:
    """With `sqlite`, the replicas share one file on this machine."""

    def __init__(self, folder, *, sqlite=False):
        self.folder = folder
        self.postgres = None if sqlite else Postgres()

    def __enter__(self):
        with ExitStack() as stack:
            start, folder = stack.enter_context, self.folder
            self.idp = start(parts.FailingIdp())
            self.opa = start(parts.opa(folder))
            self.bank, self.side, self.collector = (
                start(parts.Recorder(folder / name)) for name in ("bank", "side", "collector")
            )
            env = {
                "EMCP_SECRET_KEY": secrets.token_urlsafe(),
                "OTEL_EXPORTER_OTLP_ENDPOINT": self.collector.url,
                "OTEL_EXPORTER_OTLP_TIMEOUT": "1",
                "OTEL_BSP_SCHEDULE_DELAY": "300",
            }
            if self.postgres:
                env["DATABASE_URL"] = start(self.postgres).create_database()
            self.replicas = [Bus(folder / "config", env, workers) for workers in (2, 1)]
            self.nginx = start(parts.nginx(folder, [replica.port for replica in self.replicas]))
            self.url = f"{self.nginx.url}/mcp"
            write_files(folder / "config", self._files())
            with ThreadPoolExecutor() as together:  # On a store that has no tables yet.
                list(together.map(start, self.replicas))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def token(self, client, subject=None, key=None, lifetime=3600):
        expiry = int(time.time()) + lifetime
        return self.idp.token(key, azp=client, sub=subject or client, exp=expiry)

    def emcp(self, *arguments, **options):
        return self.replicas[0].emcp(*arguments, **options)

    def events(self, *filters):
        lines = self.emcp("audit", "export", *filters).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def metric(self, name, **labels):
        """For each replica."""
        return [Scrape(replica)(name, **labels) for replica in self.replicas]

    def workers(self):
        return [worker for replica in self.replicas for worker in replica.workers()]

    def wait_until_well(self):
        def is_well():
            buffered = max(self.metric("emcp_audit_records_buffered"))
            return self.metric("emcp_store_available") == [1, 1] and buffered < 100

        wait_until(is_well, "every worker to reach the store")
        wait_until(lambda: all(replica.is_ready() for replica in self.replicas), "/readyz")

    def pay_at_each_worker(self):
        """The verdicts. Under load alone, a worker may get none of the balancer's connections."""
        params = {"name": "bank.pay", "arguments": {"lane": "each", "serial": "each", "amount": 1}}
        headers, call = build_request("tools/call", params)
        headers["Authorization"] = f"Bearer {self.token('payer')}"

        def pay(connection):
            connection.request("POST", "/mcp", json.dumps(call), headers)
            return verdict(Answer(connection).last())

        return [pay(each.connect(n)) for each in self.replicas for n in range(len(each.workers()))]

    @contextmanager
    def impatient_with(self, part):
        """Only for a test that makes it hang: in any other, a stall would pass for that fault."""
        self._apply(self._files(**{f"{part}_timeout": "3s"}))
        try:
            yield
        finally:
            self._apply(self._files())

    def _apply(self, files):
        write_files(self.folder / "config", files)
        self.emcp("apply")

    def _files(self, opa_timeout="30s", side_timeout="30s"):
        pay = {"schema": SCHEMA, "facts": {"amount": "amount"}}
        pay["entitlements"] = ["Main", "Spender", "Counted"]
        capabilities = [
            capability("bank.read", "R1", SCHEMA, backend={"service": "bank"}),
            capability("bank.pay", backend={"service": "bank"}, **pay),
            capability("side.pay", backend={"service": "side"}, **pay),
        ]
        ample = {"calls": 10_000_000, "per": "1m"}
        budget = {"sum": "amount", "max": BUDGET, "per": "24h", "by": "subject"}
        profiles = [
            profile("Main", limits=[ample]),
            profile("Spender", limits=[ample, budget]),
            profile("Counted", limits=[{"calls": CALLS, "per": "24h", "by": "subject"}]),
        ]
        plain = ["reader", "payer", "uploader", *(f"revoked-{n}" for n in range(MAX_REVOKED))]
        profile_of = dict.fromkeys(plain, "Main") | {"spender": "Spender", "counted": "Counted"}
        clients = [{"client_id": name, "profile": each} for name, each in profile_of.items()]
        bus = {
            "environment": "production",
            "public_url": self.url,
            "issuers": [{"name": "idp", "issuer": self.idp.url, "audience": AUDIENCE}],
            "opa": {"url": self.opa.url, "timeout": opa_timeout},
            "limits": {"header_timeout": f"{SLOW_SECONDS}s", "body_timeout": f"{SLOW_SECONDS}s"},
        }
        if self.postgres:
            bus["store_env_var"] = "DATABASE_URL"
        backends = [
            {"name": "bank", "url": f"{self.bank.url}/mcp"},
            {"name": "side", "url": f"{self.side.url}/mcp", "timeout": side_timeout},
        ]
        return files_of(capabilities, profiles, clients, bus) | {"backends/all.yaml": backends}

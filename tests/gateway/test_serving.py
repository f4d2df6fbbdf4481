"""`emcp serve` as a set of processes: starting, stopping, dying, and leaving nothing behind."""

import fcntl
import signal
import socket
import ssl
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path
from types import SimpleNamespace

import httpx2
import psutil
import pytest
import trustme

from emcp_bus.config.loader import load_bus
from emcp_bus.demo.hosting import is_listening
from emcp_bus.demo.running_bus import EMCP, RunningBus
from emcp_bus.store.database import open_store
from tests.gateway.rig import Answer, Legacy, Modern, drop, puppet_bus, verdict, write_folder
from tests.support import NOWHERE, Process, free_port, wait_until, write_files
from tests.support.folders import replace_in
from tests.support.processes import workers_of

TASK_COUNTER = """
    import asyncio, pathlib, signal

    def count(*_):
        names = [task.get_coro().__qualname__ for task in asyncio.all_tasks()]
        pathlib.Path(__file__).with_name("tasks").write_text(" ".join(names))

    signal.signal(signal.SIGUSR1, count)
"""
STOP_ON_IMPORT = """
    import signal, sys

    def stop(event, arguments):
        if event == "import" and arguments[0] == "emcp_bus.gateway.app":
            signal.raise_signal(signal.SIGTERM)

    sys.addaudithook(stop)
"""
HOLD_SECOND_WORKER = """
    import multiprocessing, os, pathlib, sys, time

    def hold(event, _):
        if event == "sqlite3.connect" and multiprocessing.current_process().name == "worker 2":
            pathlib.Path(__file__).with_name("held").write_text(str(os.getpid()))
            while not pathlib.Path(__file__).with_name("released").exists():
                time.sleep(0.05)

    sys.addaudithook(hold)
"""
FORKS_RUN_OUT = """
    import errno, os, pathlib, sys

    def refuse(event, _):
        if event == "os.fork" and pathlib.Path(__file__).with_name("exhausted").exists():
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    sys.addaudithook(refuse)
"""
LINGER_AT_STOP = """
    from emcp_bus.gateway import port_server

    port_server._LAST_USE *= 20
"""
SERVE = *EMCP, "serve", "--port", "0", "--admin-port", "0"


def have_ended(processes):
    return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)


def socket_folder(worker):
    return next(Path(c.laddr).parent for c in worker.net_connections("unix") if c.laddr)


def test_a_dead_worker_is_replaced_by_one_that_knows_the_sessions(tmp_path):
    with puppet_bus(tmp_path, workers=2) as bus:
        ended = Legacy(bus)
        ended.post(None, verb="DELETE").all()
        victim, survivor = bus.workers()

        victim.kill()

        (newest,) = wait_until(lambda: set(bus.workers()) - {victim, survivor}, "a new worker")
        sockets = socket_folder(survivor)
        assert sockets.stat().st_mode & 0o777 == 0o700
        wait_until(lambda: any(each.laddr for each in newest.net_connections("unix")))
        assert [ended.request("ping", worker=n).status for n in (0, 1)] == [404, 404]

        children = psutil.Process(bus.process.pid).children()
        bus.process.child.kill()
        wait_until(lambda: have_ended(children), "the workers to follow their parent")
        assert not sockets.exists()


@contextmanager
def half_started_bus(folder):
    """Its first worker serves, and its second is held in its start until `release`."""
    probe = write_files(folder / "probe", {"sitecustomize.py": HOLD_SECOND_WORKER, "held": ""})
    port = free_port()
    options = "--port", str(port), "--admin-port", "0", "--workers", "2"
    command = [*EMCP, "serve", "-c", write_folder(folder / "bus", NOWHERE), *options]
    with Process(command, {"PYTHONPATH": str(probe)}) as process:
        bus = SimpleNamespace(process=process, port=port, release=(probe / "released").touch)
        bus.held = psutil.Process(int(wait_until((probe / "held").read_text)))
        assert httpx2.get(
            f"http://127.0.0.1:{port}/healthz", timeout=60, trust_env=False
        ).is_success
        wait_until(lambda: len(workers_of(bus)) == 2, "the admin port to let go of the agents'")
        (bus.serving,) = set(workers_of(bus)) - {bus.held}
        yield bus


def test_a_worker_that_dies_while_another_still_starts_is_replaced(tmp_path):
    with half_started_bus(tmp_path) as bus:
        bus.serving.kill()

        bus.process.wait_until(lambda: len(set(workers_of(bus)) - {bus.serving}) == 2)
        assert "Serving MCP" not in bus.process.output
        bus.release()
        bus.process.wait_until(lambda: "Serving MCP" in bus.process.output)


def test_a_worker_that_dies_before_it_has_ever_served_fails_the_start(tmp_path):
    with half_started_bus(tmp_path) as bus:
        bus.held.kill()

        assert bus.process.child.wait(60) == 1
        assert "could not start its worker 2" in bus.process.output
        assert have_ended([bus.serving])


def test_a_bus_that_cannot_replace_a_worker_stops_and_says_why(tmp_path):
    probe = write_files(tmp_path / "probe", {"sitecustomize.py": FORKS_RUN_OUT})
    with RunningBus(write_folder(tmp_path / "bus", NOWHERE), {"PYTHONPATH": str(probe)}) as bus:
        children = psutil.Process(bus.process.pid).children()
        (probe / "exhausted").touch()

        workers_of(bus)[0].kill()

        assert bus.process.child.wait(60) == 1
        assert "could not start its worker 1: Resource temporarily" in bus.process.output
        assert have_ended(children)


def test_stopping_finishes_calls_and_ends_streams(tmp_path):
    with puppet_bus(tmp_path, workers=2) as bus:
        caller = Modern(bus)
        stream = caller.request("subscriptions/listen", {"notifications": {}})
        call = caller.start("tools/call", {"name": "shop.write", "arguments": {"wait": "stop"}})
        wait_until(lambda: bus.puppet.waiting == 1)

        bus.process.child.send_signal(signal.SIGINT)

        assert verdict(stream.last()) == "OK"
        wait_until(lambda: not is_listening(bus.port), "the port to close")
        admin_port = httpx2.URL(bus.admin_url).port
        wait_until(lambda: not is_listening(admin_port), "the admin port to close", timeout=20)
        bus.puppet.released.add("stop")
        assert verdict(Answer(call).last()) == "OK"
        assert bus.process.child.wait(30) == 0
        assert len(bus.events("tool_call_completed")) == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_bus_that_is_stopped_as_it_starts_does_not_go_on_to_apply_its_folder(tmp_path, how):
    write_folder(tmp_path, NOWHERE)
    with open_store(tmp_path, load_bus(tmp_path)) as store:
        lock = store.state_dir / "emcp.lock"
    with lock.open() as turn_to_write, ExitStack() as stack:
        fcntl.flock(turn_to_write, fcntl.LOCK_EX)
        process = stack.enter_context(Process([*SERVE, "-c", tmp_path]))
        children = wait_until(psutil.Process(process.pid).children)
        process.child.send_signal(how)
        wait_until(lambda: have_ended(children), "nothing to outlive the bus")


def test_a_bus_that_is_stopped_as_it_loads_its_workers_leaves_no_folder(tmp_path):
    probe = write_files(tmp_path / "probe", {"sitecustomize.py": STOP_ON_IMPORT})
    command = [*SERVE, "-c", write_folder(tmp_path / "bus", NOWHERE), "--workers", "2"]
    with Process(command, {"PYTHONPATH": str(probe), "TMPDIR": str(tmp_path)}) as process:
        assert process.child.wait(60) == -signal.SIGTERM
    assert not list(tmp_path.glob("emcp-*"))


@contextmanager
def tls_bus(folder, env=None, **limits):
    """Gives the process, its port, and a context that trusts it."""
    authority, port = trustme.CA(), free_port()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "a.pem")
    settings = {"tls": {"cert_file": "a.pem", "key_file": "a.pem"}, "limits": limits}
    write_folder(folder, NOWHERE, settings)
    trust = ssl.create_default_context()
    authority.configure_trust(trust)
    command = [*EMCP, "serve", "-c", folder, "--port", str(port), "--admin-port", "0"]
    with Process(command, env) as bus:
        bus.wait_until(lambda: f"https://127.0.0.1:{port}/mcp" in bus.output)
        yield bus, port, trust


def test_the_bus_can_serve_tls_itself(tmp_path):
    with tls_bus(tmp_path) as (_, port, trust):
        url = f"https://127.0.0.1:{port}"
        metadata = f"{url}/.well-known/oauth-protected-resource"
        answer = httpx2.get(metadata, verify=trust, trust_env=False, timeout=60)
        assert answer.json()["resource"] == f"{url}/mcp"


def test_a_connection_whose_handshake_ends_during_a_stop_is_told_to_close(tmp_path):
    probe = write_files(tmp_path / "probe", {"sitecustomize.py": LINGER_AT_STOP})
    with (
        tls_bus(tmp_path, {"PYTHONPATH": str(probe)}) as (process, port, trust),
        ExitStack() as stack,
    ):
        late, open_one = (HTTPSConnection("127.0.0.1", port, context=trust) for _ in range(2))
        unsecured = socket.create_connection(("127.0.0.1", port))
        stack.enter_context(closing(open_one)).connect()

        process.child.terminate()
        wait_until(lambda: not is_listening(port), "the port to close")

        late.sock = trust.wrap_socket(unsecured, server_hostname="127.0.0.1")
        stack.enter_context(closing(late)).request("GET", "/healthz")
        with late.getresponse() as response:
            assert response.headers["connection"] == "close"


def test_silent_clients_that_wait_to_be_accepted_do_not_hold_up_a_stop(tmp_path):
    with tls_bus(tmp_path, header_timeout="60s") as (process, port, _), ExitStack() as stack:
        (worker,) = workers_of(SimpleNamespace(process=process, port=port))
        supervisor = worker.parent()
        supervisor.suspend()
        worker.terminate()
        time.sleep(0.005)  # It has taken the signal, and closes the port at its next tick.
        worker.suspend()
        for _ in range(100):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        time.sleep(0.2)
        supervisor.terminate()
        worker.resume()
        supervisor.resume()
        assert process.child.wait(20) == 0


def test_what_keeps_the_bus_from_starting_is_named(bus, tmp_path):
    def failure(port, admin_port=0):
        done = bus.emcp(
            "serve",
            "-c",
            tmp_path,
            "--port",
            str(port),
            "--admin-port",
            str(admin_port),
            check=False,
        )
        assert done.returncode == 1 and "Traceback" not in done.stderr
        return done.stderr

    write_folder(tmp_path, NOWHERE, {"tls": {"cert_file": "bus.yaml", "key_file": "bus.yaml"}})
    assert "Cannot serve TLS" in failure(0)
    write_folder(tmp_path, NOWHERE)
    assert "already in use.\nChoose another with --port" in failure(bus.port)
    assert "already in use.\nChoose another with --admin-port" in failure(0, bus.port)
    replace_in(tmp_path / "clients/all.yaml", '"Narrow"', '"Narow"')
    assert "Narow" in failure(0)


def test_a_thousand_dropped_clients_leave_nothing_behind(tmp_path):
    probe = write_files(tmp_path / "probe", {"sitecustomize.py": TASK_COUNTER})
    with puppet_bus(tmp_path / "bus", env={"PYTHONPATH": str(probe)}) as bus:
        (worker,) = bus.workers()
        modern, legacy = Modern(bus), [Legacy(bus) for _ in range(10)]
        answering = Legacy(bus, capabilities={"elicitation": {}})
        question = {"inputRequests": {"a": {"method": "elicitation/create", "params": {}}}}
        subscription = {"notifications": {"resourceSubscriptions": ["shop://pages/1"]}}
        chatty = {"wait": "", "before": [{"progress": 1}]}
        processes = psutil.Process(bus.process.pid).children(recursive=True)

        wait_until(lambda: is_idle(worker), "the worker to finish starting")
        tasks = count_tasks(worker, probe)

        for turn in range(20):
            waiting = [
                connection
                for session in legacy
                for connection in (
                    modern.start("tools/call", {"name": "shop.read", "arguments": {"wait": ""}}),
                    modern.start("subscriptions/listen", subscription),
                    session.send(None, verb="GET"),
                    answering.start(
                        "tools/call", {"name": "shop.read", "arguments": {"ask": question}}
                    ),
                    modern.start(
                        "tools/call",
                        {"name": "shop.read", "arguments": chatty, "_meta": {"progressToken": 1}},
                    ),
                )
            ]
            if turn % 2:  # The others leave while they are still being let in.
                wait_until(lambda: bus.puppet.waiting >= 30)
            for connection in waiting:
                drop(connection)

        def callers():
            open_sockets = worker.net_connections("tcp")
            return [each for each in open_sockets if each.laddr.port == bus.port and each.raddr]

        wait_until(lambda: bus.puppet.waiting == 0 and not callers(), "every socket to close")
        assert psutil.Process(bus.process.pid).children(recursive=True) == processes
        assert verdict(modern.call("shop.read").last()) == "OK"
        # Chores start short tasks of their own all the time; a caller's would stay.
        wait_until(lambda: not count_tasks(worker, probe) - tasks, "the callers' tasks to end")
        bus.process.stop()

        assert bus.process.child.returncode == 0 and "ERROR" not in bus.process.output
        types = [event["event_type"] for event in bus.events()]
        outcomes = sum(
            types.count(f"tool_call_{end}") for end in ("completed", "failed", "unknown")
        )
        assert types.count("tool_call_allowed") == outcomes > 300


def count_tasks(worker, probe):
    answer = probe / "tasks"
    answer.write_text("")
    worker.send_signal(signal.SIGUSR1)
    return Counter(wait_until(answer.read_text).split())


def is_idle(process):
    before = sum(process.cpu_times()[:2])
    time.sleep(0.5)
    return sum(process.cpu_times()[:2]) - before < 0.03

"""What stands around the bus, each with a way to go down or hang and to come back."""

import json
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import Process, counterparts, free_port, serve_asgi
from tests.support.idp import Idp
from tests.support.processes import frozen

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream replicas {{ {servers} keepalive 64; }}
    server {{ listen 127.0.0.1:{port}; include {location}; }}
}}
"""
LOCATION = Path(__file__).parents[2] / "deploy" / "nginx" / "location.conf"


class Server:
    """A program that comes back on the same port."""

    def __init__(self, command_for_port, **options):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command, self._options = command_for_port(self.port), options

    def __enter__(self):
        self.process = Process(self._command, **self._options).wait_for_port(self.port)
        return self

    def __exit__(self, *_):
        self.process.kill()

    @contextmanager
    def down(self):
        self.process.kill()
        try:
            yield
        finally:
            self.__enter__()

    def hanging(self):
        return frozen(self.process.pid)


class Recorder(Server):
    def __init__(self, record):
        script = Path(__file__).with_name("backend.py")
        super().__init__(lambda port: [sys.executable, script, str(port), record])
        self._record = record

    def entries(self):
        whole_lines = self._record.read_bytes().split(b"\n")[:-1]
        return [json.loads(line) for line in whole_lines]


def opa(folder):
    policy = folder / "allow.rego"
    policy.write_text('package emcp\n\ndecision := {"outcome": "ALLOW"}\n')
    run = [counterparts.opa(), "run", "--server", "--skip-version-check", "--log-level=error"]
    return Server(lambda port: [*run, f"--addr=127.0.0.1:{port}", policy])


def nginx(folder, ports):
    """With the settings that the operations page gives."""

    def command(port):
        servers = " ".join(f"server 127.0.0.1:{each} max_fails=0;" for each in ports)
        settings = folder / "nginx.conf"
        settings.write_text(NGINX.format(servers=servers, port=port, location=LOCATION))
        return [counterparts.program("nginx"), "-e", "stderr", "-p", folder, "-c", settings]

    return Server(command)


class FailingIdp(Idp):
    def __enter__(self):
        self._port, self._serving = free_port(), ExitStack()
        self._serve()
        return self

    def __exit__(self, *_):
        self._serving.close()

    @contextmanager
    def down(self):
        self._serving.close()
        try:
            yield
        finally:
            self._serve()

    @contextmanager
    def hanging(self):
        self.running.clear()
        try:
            yield
        finally:
            self.running.set()

    def _serve(self):
        self.url = self._serving.enter_context(serve_asgi(self.app, self._port))

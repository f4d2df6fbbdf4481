"""Real Keycloak, holding the realm that ships in deploy/keycloak/."""

import html
import re
import secrets
import shutil
from contextlib import contextmanager
from pathlib import Path

import httpx2

from tests.support import Process, counterparts, free_port

VERSION = "26.7.3"
REALM_FILE = Path(__file__).parents[2] / "deploy/keycloak/emcp-realm.json"

# For a short life: the quick compiler alone, the simplest collector, no checks of its own classes.
JAVA = {
    "JAVA_OPTS": "-Xms256m -Xmx768m -Dfile.encoding=UTF-8 -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
}


def built():
    """Keycloak's home, built once for a database in memory."""
    if not shutil.which("java"):
        raise counterparts.Unavailable("Keycloak", "it needs Java 17 or newer on PATH")
    unpacked = counterparts.maven(f"org.keycloak:keycloak-quarkus-dist:{VERSION}:tar.gz")

    def build(home):
        shutil.copytree(unpacked / f"keycloak-{VERSION}", home)
        counterparts.run_installer("Keycloak", [str(home / "bin/kc.sh"), "build", "--db=dev-mem"])

    return counterparts.fetched(f"keycloak-{VERSION}-built", build)


class Keycloak:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.issuer = f"{self.url}/realms/emcp"
        self.token_url = f"{self.issuer}/protocol/openid-connect/token"
        self.admin_secret = secrets.token_hex(16)
        self.http = httpx2.Client(trust_env=False, timeout=60)

    def is_ready(self):
        try:
            return self.http.get(self.issuer).status_code == 200
        except httpx2.TransportError:
            return False

    def secret(self, client):
        """Keycloak made it at import."""
        return self.client(client)["secret"]

    def client(self, client):
        return self.admin("GET", f"/clients?clientId={client}")[0]

    def token(self, client, secret=None):
        return self._client_token(self.token_url, client, secret or self.secret(client))

    def admin(self, method, path, body=None):
        """A call of the realm's admin API."""
        master = f"{self.url}/realms/master/protocol/openid-connect/token"
        token = self._client_token(master, "tests", self.admin_secret)
        url, headers = f"{self.url}/admin/realms/emcp{path}", {"Authorization": f"Bearer {token}"}
        response = self.http.request(method, url, json=body, headers=headers)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def add_user(self, name, *groups):
        """Returns the password."""
        password = secrets.token_hex(12)
        user = {
            "username": name,
            "enabled": True,
            "email": f"{name}@example.com",
            "firstName": name,
            "lastName": "Test",
            "groups": groups,
            "credentials": [{"type": "password", "value": password}],
        }
        self.admin("POST", "/users", user)
        return password

    def sign_in(self, authorization_url, name, password):
        """Fills in the forms as a browser would, and returns where Keycloak then sends it."""
        cookies = {}
        with httpx2.Client(trust_env=False, timeout=60) as browser:

            def send(method, url, data=None):
                # Keycloak marks its cookies Secure, which only a real browser waives on loopback.
                jar = "; ".join(f"{key}={value}" for key, value in cookies.items())
                page = browser.request(method, url, data=data, headers={"Cookie": jar})
                cookies.update(page.cookies)
                return page

            page = send("GET", authorization_url)
            for _ in range(5):
                location = page.headers.get("Location")
                if location and not location.startswith(self.url):
                    return location
                if location:
                    page = send("GET", location)
                    continue
                form = re.search(r'<form[^>]* action="([^"]+)"', page.text)
                assert form, f"Keycloak showed no form: {page.status_code} {page.text[-1500:]}"
                hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text)
                answers = dict(hidden, username=name, password=password, accept="yes")
                page = send("POST", page.url.join(html.unescape(form[1])), answers)
        raise AssertionError(f"Keycloak did not let {name} in")

    def _client_token(self, url, client, secret):
        grant = {"grant_type": "client_credentials"}
        response = self.http.post(url, data=grant, auth=(client, secret))
        return response.raise_for_status().json()["access_token"]


@contextmanager
def running_keycloak():
    home, port = built(), free_port()
    keycloak = Keycloak(port)
    (imported := home / "data/import").mkdir(parents=True, exist_ok=True)
    # Another process's Keycloak may be reading the file just now.
    shutil.copy(REALM_FILE, home / f"realm-{port}").replace(imported / REALM_FILE.name)
    command = [
        *(home / "bin/kc.sh", "start", "--optimized", "--import-realm", "--cache=local"),
        *("--http-enabled=true", "--http-host=127.0.0.1", f"--http-port={port}"),
        f"--hostname={keycloak.url}",
    ]
    admin = {
        "KC_BOOTSTRAP_ADMIN_CLIENT_ID": "tests",
        "KC_BOOTSTRAP_ADMIN_CLIENT_SECRET": keycloak.admin_secret,
    }
    with keycloak.http, Process(command, admin | JAVA) as process:
        keycloak.process = process.wait_until(keycloak.is_ready, timeout=600)
        yield keycloak

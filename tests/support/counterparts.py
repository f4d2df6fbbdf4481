"""Other people's programs that the tests run, fetched on demand into .counterparts/.

Nothing here needs root. Each comes through the machine's own package client, as that is set up.
"""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from unittest import SkipTest

from filelock import FileLock

HOME = Path(__file__).parents[2] / ".counterparts"

CONDA_PACKAGES = {
    "docker-compose": "docker-compose=5.5.1",
    "initdb": "postgresql=18.6",
    "jaeger-all-in-one": "jaeger=1.31.0",
    "nginx": "nginx=1.31.1",
    "node": "nodejs=22.22.3",
    "opa": "opa=1.17.0",
    "prometheus": "prometheus=2.34.0",
    "regal": "regal=0.39.0",
    "wrk": "wrk=4.2.0",
}
NPM_VERSIONS = {
    "@modelcontextprotocol/conformance": "0.2.0-alpha.12",
    "@modelcontextprotocol/sdk": "1.32.3",
    "@modelcontextprotocol/server-everything": "2026.8.31",
    "@modelcontextprotocol/server-filesystem": "2026.8.31",
    "oidc-provider": "9.16.1",
}


class Unavailable(SkipTest):
    """Skips the test that needs it."""

    def __init__(self, name, reason):
        super().__init__(f"{name} is not available: {reason}")


def fetched(name, install):
    """The folder that `install(folder)` has filled, once for all processes."""
    folder = HOME / name.lstrip("@").translate(str.maketrans("/=:@", "----"))
    complete = folder / ".complete"
    HOME.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            complete.touch()
    return folder


def run_installer(name, command, **options):
    if not shutil.which(command[0]):
        raise Unavailable(name, f"{command[0]}, which fetches it, is not on PATH")
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    if done.returncode:
        raise Unavailable(name, f"{command[0]} failed: {(done.stdout + done.stderr)[-600:]}")


def conda(package):
    """The bin folder of an environment that holds a conda-forge package, such as `opa=1.17.0`."""
    client = next(filter(shutil.which, ("micromamba", "mamba", "conda")), "micromamba")
    create = [client, "create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]
    return fetched(package, lambda to: run_installer(package, [*create, "-p", to, package])) / "bin"


def program(name, fits=lambda path: True):
    """One on PATH that fits, or else conda-forge's."""
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    if (found := shutil.which(name, path=search)) and fits(found):
        return Path(found)
    if name not in CONDA_PACKAGES:
        raise Unavailable(name, "it is not on PATH")
    return conda(CONDA_PACKAGES[name]) / name


def _says(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@cache
def node():
    return program("node", lambda path: _says(path, "--version") >= "v22")


@cache
def opa():
    return program("opa", lambda path: "Version: 1." in _says(path, "version"))


def chromium():
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if found := shutil.which(name):
            return Path(found)
    raise Unavailable("Chromium", "it is not on PATH; install the system's chromium package")


def npm(package):
    """A folder whose node_modules holds the package. Scripts there can import it."""
    pinned = f"{package}@{NPM_VERSIONS[package]}"
    install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", pinned]
    return fetched(pinned, lambda to: run_installer(package, [*install, "--prefix", to]))


def npm_command(package, executable):
    """The command line of one of the package's programs."""
    return [str(node()), str((npm(package) / "node_modules/.bin" / executable).resolve())]


def server_everything():
    return npm_command("@modelcontextprotocol/server-everything", "mcp-server-everything")


def server_filesystem():
    return npm_command("@modelcontextprotocol/server-filesystem", "mcp-server-filesystem")


def maven(artifact):
    """A folder in which `group:name:version:packaging`, an archive, is unpacked."""

    def install(folder):
        copy = ["mvn", "--batch-mode", "--quiet", "dependency:copy", f"-Dartifact={artifact}"]
        run_installer(artifact, [*copy, f"-DoutputDirectory={folder}"], cwd=HOME)
        (archive,) = folder.iterdir()
        shutil.unpack_archive(archive, folder)
        archive.unlink()

    return fetched(artifact, install)

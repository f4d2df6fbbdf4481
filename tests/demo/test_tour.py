"""`emcp demo`."""

import io
import json
import re
import signal
import subprocess

import httpx2
import pytest
from rich.console import Console

from emcp_bus.demo.client import send
from emcp_bus.demo.company import Company
from emcp_bus.demo.hosting import is_listening
from emcp_bus.demo.running_bus import EMCP
from emcp_bus.demo.stage import Stage
from emcp_bus.demo.tour import play_tour
from emcp_bus.errors import BusError
from tests.support import Process, free_port
from tests.support.commands import contents, emcp, starter
from tests.support.folders import replace_in


def test_after_the_tour_what_it_says_to_paste_works_until_ctrl_c(tmp_path):
    port = free_port()
    with Process([*EMCP, "demo", "--port", str(port)], {"TMPDIR": str(tmp_path)}) as demo:
        demo.wait_until(lambda: "Serving until" in demo.output, timeout=240)
        pasted = json.loads(re.search(r"^\{$.*^\}$", demo.output, re.M | re.S)[0])
        (server,) = pasted["mcpServers"].values()
        with httpx2.Client(trust_env=False, timeout=60) as http:
            reply = send(http, server["url"], None, "tools/list", headers=server["headers"])
            link = re.search(r"http\S+/sign-in/link\S+", demo.output)[0]
            console = http.get(link, follow_redirects=True)
        demo.stop(signal.SIGINT)

    assert len(reply.result["tools"]) == 3
    assert "Denials by reason" in console.text
    assert demo.child.returncode == 0 and "Traceback" not in demo.output
    assert not re.search(" $", demo.output, re.M)
    assert not is_listening(port)
    assert not list(tmp_path.glob("emcp-*"))


def test_without_the_tour_the_journeys_go_as_their_guide_says(tmp_path):
    with Process([*EMCP, "demo", "--no-tour"], {"TMPDIR": str(tmp_path)}) as demo:
        demo.wait_until(lambda: "Serving until" in demo.output, timeout=240)
        folder, url = re.search(r"export EMCP_CONFIG=(\S+) EMCP_URL=(\S+)", demo.output).groups()
        run = [*EMCP, "journey", "run", "orchestrator/subjects.csv", "--url", url]
        done = subprocess.run(run, cwd=folder, capture_output=True, text=True, timeout=120)
        demo.stop(signal.SIGINT)

    assert re.search(r"C-1001 +completed.*\nC-1002 +awaiting_approval", done.stdout), done.stderr


def test_the_files_and_the_log_stay_in_a_folder_that_was_named(tmp_path):
    subprocess.run([*EMCP, "demo", "--once", "-c", "kept"], cwd=tmp_path, check=True, timeout=240)

    assert "Intact" in emcp("audit", "verify", folder=tmp_path / "kept")


def test_a_folder_of_ones_own_is_never_written_over(tmp_path):
    before = contents(starter(tmp_path))

    done = subprocess.run([*EMCP, "demo", "-c", tmp_path], capture_output=True, timeout=60)

    assert done.returncode == 1 and b"is not empty" in done.stderr
    assert contents(tmp_path) == before


def test_the_tour_fails_when_a_step_does_not_go_as_told(tmp_path):
    def lift_the_maximum(folder):
        replace_in(folder / "profiles/finance.yaml", "value: 100000", "value: 900000")

    with (
        Company(tmp_path, prepare=lift_the_maximum) as company,
        pytest.raises(BusError, match="should give TRANSACTION_POLICY_DENIED"),
    ):
        play_tour(Stage(company, Console(file=io.StringIO())))

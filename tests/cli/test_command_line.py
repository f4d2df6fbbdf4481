import json
import subprocess
import sys

import pytest

from emcp_bus.cli import COMMANDS
from emcp_bus.cli.common import print_json, print_table
from tests.support import NOWHERE, write_files
from tests.support.commands import contents, emcp, starter


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_loads_and_has_help(command):
    assert f" {command} " in emcp(command, "--help").splitlines()[0]


def test_the_help_imports_no_heavy_library():
    program = (
        "import sys; from emcp_bus.cli import app; app(['--help'], standalone_mode=False);"
        "sys.exit(', '.join({'pydantic', 'sqlalchemy', 'aiohttp'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")


def test_wrong_usage_exits_2_and_suggests_a_command():
    assert "Did you mean 'check'" in emcp("chek", status=2)


def test_a_new_folder_passes_check_and_its_own_test(tmp_path):
    assert "1 profile, 1 client" in emcp("check", "-c", starter(tmp_path / "a" / "b"))
    emcp("test", folder=tmp_path / "a" / "b")


def test_check_notes_files_that_look_like_policy_and_are_not_read(tmp_path):
    write_files(starter(tmp_path), {"policies/a.rego": "package a", "certs/ca.pem": ""})
    assert "note" not in emcp("check", folder=tmp_path)
    write_files(tmp_path, {"policies/caps.yaml": "", "profile/a.yaml": "", "clients.yaml": ""})

    output = emcp("check", folder=tmp_path)

    assert "policies/caps.yaml: this file has no effect" in output
    assert "Did you mean profiles/?" in output
    assert "clients.yaml: this is not read" in output


def test_init_overwrites_nothing(tmp_path):
    before = contents(write_files(tmp_path, {"profiles/starter.yaml": "mine"}))

    assert "already exists" in emcp("init", tmp_path, status=1)
    assert contents(tmp_path) == before


def test_a_failure_of_the_system_is_a_message(tmp_path):
    (tmp_path / "file").touch()

    assert "Not a directory" in emcp("init", tmp_path / "file", status=1)


def test_check_says_how_to_find_the_folder(tmp_path):
    assert "-c or EMCP_CONFIG" in emcp("check", folder=tmp_path, status=1)


def test_check_gives_mistakes_of_form_and_of_policy_at_once_and_makes_no_state(tmp_path):
    rule = (
        "{name: P, owner: o, risk_ceiling: R1, allowed_tools: [], rules: [{name: r, require: (}]}"
    )
    write_files(starter(tmp_path), {"profiles/p.yaml": rule, "clients/c.yaml": "client: x"})

    report = json.loads(emcp("check", "--json", folder=tmp_path, status=1))

    assert {p["source"] for p in report["problems"]} == {"clients/c.yaml:1", "profiles/p.yaml:1"}
    assert not (tmp_path / ".state").exists()


def test_a_files_text_is_not_obeyed_by_the_terminal(tmp_path):
    client = r'{client_id: a, profile: "[red]\e]0;x\a[/b]"}'
    write_files(starter(tmp_path), {"clients/c.yaml": client})

    assert r"no profile [red]\x1b]0;x\x07[/b]" in emcp("check", folder=tmp_path, status=1)


def test_a_cell_cannot_start_a_row_and_json_stays_json(capsys):
    hostile = "a\nb\x9b\u202e"
    print_table(["name"], [[hostile]])
    print_json([hostile], indent=0)
    _, row, as_json = capsys.readouterr().out.splitlines()

    assert row == r"a\nb\x9b\u202e"
    assert as_json.isascii()
    assert json.loads(as_json) == [hostile]


def test_a_bundle_that_cannot_be_written_is_a_message_about_that_file(tmp_path):
    missing = starter(tmp_path) / "no" / "bundle.tar.gz"

    assert "is a directory" in emcp("opa-bundle", ".", folder=tmp_path, status=2)
    assert f"{missing} cannot be written" in emcp("opa-bundle", missing, folder=tmp_path, status=1)


@pytest.mark.parametrize("kind", ["openapi", "mcp-json"])
def test_a_missing_input_is_not_blamed_on_the_configuration(tmp_path, kind):
    starter(tmp_path)

    assert "no file a.json" in emcp("import", kind, "a.json", folder=tmp_path, status=1)
    assert "Download it" in emcp("import", kind, f"{NOWHERE}/a.json", folder=tmp_path, status=1)

"""Backends that the bus runs itself."""

import asyncio
import json
import logging
import sys
from pathlib import Path

import psutil
import pytest

from emcp_bus.fabric import opening, session
from emcp_bus.fabric.backend import BackendError
from tests.support import Process
from tests.support.fabrics import ANA, ANA_ELSEWHERE, BRUNO, CAN_ANSWER, answering

COMMAND = (sys.executable, "-IS", str(Path(__file__).with_name("wayward_server.py")))
ELICIT = {"method": "elicitation/create"}
ABLE = {"client_capabilities": CAN_ANSWER}
PROGRESS = {"_meta": {"progressToken": 1}}


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("habit", ["banner", "close-stderr", "exit-on-probe", "ignore-probe"])
async def test_a_server_with_bad_habits_is_served(through, caplog, monkeypatch, habit):
    monkeypatch.setattr(opening, "_SILENCE", 0.2)
    caplog.set_level(logging.INFO)
    assert await through(command=(*COMMAND, habit)).text("big", {"size": 1}) == "x"
    assert ("Wayward server 1.0" in caplog.text) == (habit == "banner")


async def test_a_long_line_is_read_and_past_the_limit_only_that_call_fails(through):
    backend = through(command=COMMAND, limits={"result_size": 6_000_000})
    pid = await backend.text("pid")
    calls = [backend.text("big", {"size": size}) for size in (7_000_000, 5_000_000)]
    too_long, long, invalid = await asyncio.gather(
        *calls, backend.call("nan"), return_exceptions=True
    )
    assert "larger than the limit" in too_long.message
    assert len(long) == 5_000_000
    assert "not valid MCP" in invalid.message
    assert await backend.text("pid") == pid


async def test_the_program_sees_only_what_its_file_gives_it(through, monkeypatch):
    monkeypatch.setenv("EMCP_SECRET_KEY", "the bus's own")
    monkeypatch.setenv("OUR_KEY", "k-123")
    command = (*COMMAND, "--key=$(API_KEY)", "$(EMCP_SECRET_KEY)")
    backend = through(command=command, env={"MODE": "x"}, env_from={"API_KEY": "OUR_KEY"})
    start = json.loads(await backend.text("start"))
    assert (start["env"]["MODE"], start["env"]["API_KEY"]) == ("x", "k-123")
    assert not {"EMCP_SECRET_KEY", "OUR_KEY", "PYTEST_CURRENT_TEST"} & start["env"].keys()
    assert start["argv"] == ["--key=k-123", "$(EMCP_SECRET_KEY)"]


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"command": ["no-such-program-anywhere"]}, "no-such-program-anywhere"),
        ({"command": COMMAND, "cwd": "/no/such/folder"}, "cwd"),
        ({"command": COMMAND, "env_from": ["NOT_SET_ANYWHERE"]}, "NOT_SET_ANYWHERE"),
        ({"command": ["sh", "-c", "echo bad option >&2"]}, "bad option"),
    ],
)
async def test_a_program_that_cannot_start_says_why_and_is_backed_off(through, fields, advice):
    backend = through(**fields)
    errors = []
    while not errors or "keeps failing" not in errors[-1].message:
        with pytest.raises(BackendError) as caught:
            await backend.call("pid")
        errors.append(caught.value)
    assert len(errors) >= 3
    assert all(advice in error.advice and not error.may_have_run for error in errors)


async def test_a_crash_fails_its_calls_and_the_next_one_restarts(through, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("API_KEY", "k-123")
    backend = through(command=COMMAND, env_from=["API_KEY"])
    pid = await backend.text("pid")
    errors = await asyncio.gather(
        backend.call("park"), backend.call("crash"), return_exceptions=True
    )
    assert [error.may_have_run for error in errors] == [True, True]
    assert "giving up on [secret]" in errors[0].advice
    assert "k-123" not in caplog.text
    assert await backend.text("pid") != pid


async def test_a_process_that_has_hung_is_replaced_and_a_slow_one_is_kept(
    through, monkeypatch, eventually
):
    monkeypatch.setattr(session, "_HUNG_AFTER", 0)
    backend = through(command=COMMAND, timeout="3s")
    slow, hung = [await backend.text("pid", caller=each) for each in (ANA, BRUNO)]
    calls = backend.call("park"), backend.call("hang", caller=BRUNO)
    assert all(error.may_have_run for error in await asyncio.gather(*calls, return_exceptions=True))
    await eventually(lambda: not is_running(hung))
    assert await backend.text("pid") == slow
    assert await backend.text("pid", caller=BRUNO) != hung


@pytest.mark.parametrize(("stateless", "expected"), [(False, 3), (True, 1)])
async def test_a_process_is_one_callers_unless_stateless(through, stateless, expected):
    backend = through(command=COMMAND, stateless=stateless)
    callers = [ANA, BRUNO, ANA_ELSEWHERE] * 2
    pids = await asyncio.gather(*(backend.text("pid", caller=each) for each in callers))
    assert len(set(pids)) == expected


async def test_closing_ends_the_whole_group_even_if_it_ignores_sigterm(through, eventually):
    backend = through(command=COMMAND)
    pids = (await backend.text("child")).split()
    assert all(map(is_running, pids))
    await backend.fabric.close()
    await eventually(lambda: not any(map(is_running, pids)))


async def test_no_process_outlives_a_bus_that_is_killed(eventually):
    bus = f"""
import asyncio
from tests.support.fabrics import Through

async def main():
    backend = Through(command={COMMAND!r})
    print("pids", await backend.text("child"), flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""
    with Process([sys.executable, "-c", bus], cwd=Path(__file__).parents[2]) as process:
        process.wait_until(lambda: process.output.endswith("\n"))
        pids = process.output.split()[1:]
        pids += [child.pid for child in psutil.Process(process.pid).children()]
        assert all(map(is_running, pids))
        process.kill()
    await eventually(lambda: not any(map(is_running, pids)))


async def test_a_log_that_could_be_anothers_goes_to_nobody(through, heard):
    backend = through(command=COMMAND, stateless=True)
    listening = {"notify": heard.notify, "log_level": "info"}
    await backend.call("log", {"text": "only ana is here"}, **listening)
    assert heard.all() == [("message", {"level": "info", "data": "only ana is here"})]

    parked = asyncio.create_task(backend.call("park", None, PROGRESS, caller=BRUNO, **listening))
    await heard.get()
    await backend.call("log", {"text": "whose?"}, **listening)
    assert heard.all() == []
    parked.cancel()


@pytest.mark.parametrize("earlier", [{"caller": BRUNO}, {"filters": "some"}])
async def test_nor_does_one_that_could_be_of_a_call_that_has_ended(through, heard, earlier):
    backend = through(command=COMMAND, stateless=True)
    await backend.call("pid", **earlier)
    await backend.call("log", {"text": "whose?"}, notify=heard.notify, log_level="info")
    assert heard.all() == []


async def test_a_question_that_could_be_of_anothers_cancelled_call_is_refused(through, heard):
    backend = through(command=COMMAND, stateless=True)
    bruno = backend.text("park", None, PROGRESS, caller=BRUNO, notify=heard.notify, **ABLE)
    parked = asyncio.create_task(bruno)
    await heard.get()
    parked.cancel()
    await asyncio.wait([parked])
    assert await backend.text("ask", ELICIT, **ABLE) == '"refused"'


async def test_a_question_in_a_shared_process_finds_the_call_that_asked(through, heard):
    backend = through(command=COMMAND, stateless=True)
    bruno = backend.text("park", None, PROGRESS, caller=BRUNO, notify=heard.notify, **ABLE)
    parked = asyncio.create_task(bruno)
    await heard.get()
    assert (await backend.call("ask", ELICIT, **ABLE))["resultType"] == "input_required"
    assert await parked == "released"


@pytest.mark.parametrize(
    ("method", "capabilities", "answer"),
    [
        ("ping", {}, "{}"),
        ("elicitation/create", {}, '"refused"'),
        ("elicitation/create", {"elicitation": {"url": {}}}, '"refused"'),
        ("sampling/createMessage", CAN_ANSWER, '"refused"'),
        ("novel/ask", CAN_ANSWER, '"refused"'),
    ],
)
async def test_the_bus_answers_what_the_caller_cannot(through, method, capabilities, answer):
    backend = through(command=COMMAND)
    assert await backend.text("ask", {"method": method}, client_capabilities=capabilities) == answer


async def test_a_held_call_asks_again_and_takes_its_own_callers_answer_once(through):
    backend = through(command=COMMAND)
    first = await backend.call("ask", ELICIT, **ABLE)
    second = await backend.call("ask", ELICIT, {"requestState": first["requestState"]}, **ABLE)
    assert second["inputRequests"] == first["inputRequests"]

    answer = answering(second, {"action": "accept"})
    with pytest.raises(BackendError, match="no longer waiting"):
        await backend.call("ask", ELICIT, answer, caller=BRUNO, **ABLE)
    assert await backend.text("ask", ELICIT, answer, **ABLE) == '{"action": "accept"}'
    with pytest.raises(BackendError, match="no longer waiting"):
        await backend.call("ask", ELICIT, answer, **ABLE)


@pytest.mark.parametrize("input_timeout", ["50ms", "1h"])
async def test_a_held_call_ends_when_nobody_comes_back(through, eventually, input_timeout):
    backend = through(command=COMMAND, input_timeout=input_timeout, idle_timeout="400ms")
    tasks_before = asyncio.all_tasks()
    pid = await backend.text("pid", **ABLE)
    first = await backend.call("ask", ELICIT, **ABLE)
    if input_timeout == "1h":
        backend.fabric.abandon(first["requestState"])
    await eventually(lambda: not is_running(pid) and asyncio.all_tasks() <= tasks_before)

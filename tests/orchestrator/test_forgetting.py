import asyncio
from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from emcp_bus.orchestrator import build_orchestrator, forget_journeys, open_storage
from tests.support.commands import emcp
from tests.support.journeys import SETTINGS, StandInGateway, example_profiles


def run(location, subject_id, name):
    with open_storage(location) as storage:
        dispatcher = StandInGateway().dispatcher
        orchestrator = build_orchestrator(SETTINGS, example_profiles(), dispatcher, storage)
        return asyncio.run(orchestrator.run(subject_id, "chat", name))


def forget(location, *options, status=0):
    return emcp("journey", "forget", "--checkpoints", location, *options, status=status)


def test_only_the_journeys_that_meet_every_option_are_forgotten(location):
    journeys = [("C-1001", "may"), ("C-1001", "june"), ("C-1005", "may")]
    for journey in journeys:
        run(location, *journey)

    assert "Forgot 0 journeys" in forget(location, "--run", "may", "--older-than", "1h")
    assert "Forgot 1 journey." in forget(location, "--run", "may", "--subject", "C-1001")
    assert [run(location, *journey).earlier for journey in journeys] == [False, True, True]
    assert "Forgot 3 journeys" in forget(location, "--older-than", "1ms")


def test_caps_and_the_threads_of_other_programs_stay(location):
    assert run(location, "C-1003", "may").status == "completed"
    foreign = {"configurable": {"thread_id": "another program's", "checkpoint_ns": ""}}
    with open_storage(location) as storage:
        old = empty_checkpoint() | {"ts": datetime(2020, 1, 1, tzinfo=UTC).isoformat()}
        storage.checkpointer.put(foreign, old, {}, {})

    forget(location, "--older-than", "1ms")

    with open_storage(location) as storage:
        assert [kept.checkpoint["id"] for kept in storage.checkpointer.list(None)] == [old["id"]]
    assert run(location, "C-1003", "may").status == "no_offer"


def test_a_forgotten_subject_cannot_be_read_from_the_files(tmp_path):
    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    location = tmp_path / "journeys.db"
    with open_storage(location):
        for subject_id in ("C-1001", "C-1002", "C-1005"):
            run(location, subject_id, "may")
        assert b"C-1002" in stored() and b"PAY-3002" in stored()
        forget(location, "--subject", "C-1002")
        assert b"C-1002" not in stored() and b"PAY-3002" not in stored()


def test_mistakes_erase_nothing_and_are_explained(tmp_path):
    location = tmp_path / "journeys.db"
    assert "say which journeys" in forget(location, status=2)
    assert "not a duration" in forget(location, "--older-than", "30", status=2)
    assert "there are no checkpoints" in forget(location, "--run", "may", status=1)
    with pytest.raises(ValueError, match="give journey_id"):
        forget_journeys(location)
    assert not location.exists()

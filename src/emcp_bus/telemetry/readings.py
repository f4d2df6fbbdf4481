"""How workers hand their metrics to the admin port: one small file each, in a private folder."""

import os
import secrets
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from emcp_bus.telemetry.metrics import Timing, metrics

PUBLISH_SECONDS = 0.5
_ALIVE_SECONDS = 5.0

Labels = tuple[str, ...]


class BackendHealth(Struct):
    state: str
    in_flight: int
    last_success: float | None
    last_failure: float | None
    last_error: str | None


class Condition(Struct):
    """How a worker is now."""

    store_available: bool
    records_buffered: int
    generation: int
    definitions_changed: int
    backends: dict[str, BackendHealth]
    failing_chores: dict[str, bool] = {}


class Reading(Struct):
    at: float
    condition: Condition
    counters: dict[str, list[tuple[Labels, float]]]
    timings: dict[str, list[tuple[Labels, Timing]]]

    @property
    def is_alive(self) -> bool:
        """A dead worker's file stays, so that no counter ever falls."""
        return time.time() - self.at < _ALIVE_SECONDS


@cache
def readings_folder() -> Path:
    """The same in all processes of one bus, since the supervisor makes it before it forks."""
    return Path(tempfile.gettempdir()) / f"emcp-readings-{secrets.token_hex(8)}"


class Publisher:
    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{os.getpid()}-{time.time_ns()}.json"

    def publish(self, condition: Condition) -> None:
        reading = Reading(time.time(), condition, _counters(), _timings())
        draft = self._path.with_suffix(".draft")
        # On a full disk the worker looks dead to the admin port, which is an alarm of its own.
        with suppress(OSError):
            draft.write_bytes(msgspec.json.encode(reading))
            draft.replace(self._path)


def read_all(folder: Path) -> list[Reading]:
    # A file that is replaced during the listing can be named twice.
    paths = set(folder.glob("*.json"))
    return [msgspec.json.decode(path.read_bytes(), type=Reading) for path in paths]


def _counters() -> dict[str, list[tuple[Labels, float]]]:
    return {
        "decisions": list(metrics.decisions.items()),
        "endings": list(metrics.endings.items()),
        "refusals": [((reason,), count) for reason, count in metrics.refusals.items()],
        "spans_dropped": [((cause,), count) for cause, count in metrics.spans_dropped.items()],
        "records_dropped": [((), metrics.records_dropped)],
        "store_outages": [((), metrics.store_outages)],
        "worker_starts": [((), 1)],
        "cpu_seconds": [((), time.process_time())],
    }


def _timings() -> dict[str, list[tuple[Labels, Timing]]]:
    return {
        "phase": [
            (("authentication",), metrics.authentication.read()),
            (("decision",), metrics.decision.read()),
            (("credential",), metrics.credential.read()),
            (("commit",), metrics.commit.read()),
        ],
        "backend": [((name,), watch.read()) for name, watch in metrics.backend.items()],
    }

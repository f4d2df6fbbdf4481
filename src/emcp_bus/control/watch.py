"""Applies the folder whenever it is saved, for development."""

import logging
import threading
from pathlib import Path

import watchfiles

from emcp_bus.control.actor import os_user
from emcp_bus.control.apply import apply_at_start, apply_folder
from emcp_bus.control.stores import store_of
from emcp_bus.errors import BusError

logger = logging.getLogger(__name__)


def apply_on_change(folder: Path, stop: threading.Event) -> None:
    """Blocks until `stop` is set. A save that does not pass is logged, and changes nothing."""
    root = folder.resolve()

    def is_configuration(_: watchfiles.Change, path: str) -> bool:
        relative = Path(path).relative_to(root)
        hidden = any(part.startswith(".") for part in relative.parts)
        # No suffix: a whole folder has been moved in or out.
        return not hidden and relative.suffix.lower() in (".yaml", ".yml", ".json", "")

    # The first quiet moment shows that the watch has begun.
    saves = watchfiles.watch(
        root, watch_filter=is_configuration, stop_event=stop, rust_timeout=1, yield_on_timeout=True
    )
    with store_of(folder) as store:
        for turn, changes in enumerate(saves):
            try:
                if changes and (applied := apply_folder(folder, store, os_user())).changed:
                    logger.info("Applied revision %d", applied.revision.number)
                elif not changes and turn == 0:
                    apply_at_start(folder, store)  # What was saved while the bus was starting.
            except (BusError, OSError) as error:
                logger.error("Not applied, so the last good revision keeps serving: %s", error)

"""Time as a test wants it, so that no outcome depends on how fast the machine is."""

import asyncio
import time
from contextlib import contextmanager
from unittest.mock import patch

from tests.support import write_files

_OBEY_THE_TEST = """
    import os, time

    def now(real=time.time, mark=os.path.join(os.path.dirname(__file__), "stopped-at")):
        try:
            return float(os.readlink(mark))
        except FileNotFoundError:
            return real()

    time.time = now
"""


class WallClock:
    """The `time.time` of the Python processes that are started with its `env`."""

    def __init__(self, folder):
        self.env = {"PYTHONPATH": str(write_files(folder, {"sitecustomize.py": _OBEY_THE_TEST}))}
        self._mark = folder / "stopped-at"

    @contextmanager
    def stopped(self):
        """Gives the claims of a token that lasts through the block, and a second more at most."""
        now = time.time()
        self._mark.symlink_to(str(now))  # Unlike a file, a link appears with its content.
        try:
            yield {"iat": int(now), "exp": int(now) + 1}
        finally:
            self._mark.unlink()


def stopped_loop_clock():
    """While it is entered no time passes for the running loop, which must be asyncio's own."""
    loop = asyncio.get_running_loop()
    return patch.object(loop, "time", return_value=loop.time())

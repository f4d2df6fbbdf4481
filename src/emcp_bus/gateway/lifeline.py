"""How forks learn that their parent has gone, however it died."""

import threading
from collections.abc import Callable
from multiprocessing import Pipe


class Lifeline:
    """Made in the parent. A pipe to which nothing is written, so that only its end can be read."""

    def __init__(self) -> None:
        self._watched_end, self._held_end = Pipe(duplex=False)

    def when_parent_dies(self, then: Callable[[], object]) -> None:
        """Each fork must call this, or it would keep the line open for the others."""

        def watch() -> None:
            self._watched_end.poll(None)
            then()

        self._held_end.close()
        threading.Thread(target=watch, daemon=True).start()

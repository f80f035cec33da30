"""Holding back Ctrl-C until the env, the learner and the counters agree again."""

import signal
import threading
from types import FrameType
from typing import Any


class Interrupts:
    """While entered, a Ctrl-C between `hold` and `release` takes effect at `release`. A second one does at once."""

    def __init__(self) -> None:
        self.is_pending = False
        self._is_held = False
        self._handler: Any = signal.getsignal(signal.SIGINT)
        self._is_ours_to_handle = callable(self._handler) and threading.current_thread() is threading.main_thread()

    def __enter__(self) -> Interrupts:
        if self._is_ours_to_handle:
            signal.signal(signal.SIGINT, self._on_signal)
        return self

    def __exit__(self, *_exception: object) -> None:
        if self._is_ours_to_handle and signal.getsignal(signal.SIGINT) == self._on_signal:
            signal.signal(signal.SIGINT, self._handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._is_held and not self.is_pending:
            self.is_pending = True
        else:
            self._handler(number, frame)

    def hold(self) -> None:
        self._is_held = True

    def release(self) -> None:
        self._is_held = False
        if self.is_pending:
            self.is_pending = False
            self._handler(signal.SIGINT, None)

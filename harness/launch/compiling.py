"""Reports a rank as making progress while `torch.compile` works, which can take minutes."""

import threading
import time

from .rank import StatusBuffer

_MOST_SECONDS = 1200.0
"""A compilation that takes longer than this is left to time out."""


def report_compiling(status: StatusBuffer) -> None:
    from torch._dynamo.callback import callback_handler

    running: list[threading.Event] = []

    def repeat_note(done: threading.Event) -> None:
        deadline = time.monotonic() + _MOST_SECONDS
        while not done.wait(0.2) and time.monotonic() < deadline:
            status.write(status.read()[1])

    def start(*_: object) -> None:
        running.append(threading.Event())
        threading.Thread(target=repeat_note, args=(running[-1],), daemon=True).start()

    def end(*_: object) -> None:
        while running:
            running.pop().set()

    callback_handler.register_start_callback(start)
    callback_handler.register_end_callback(end)

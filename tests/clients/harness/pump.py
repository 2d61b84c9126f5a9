"""Keeps a source busy on another thread, so that a kill meets requests in flight."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness.process import PATIENCE


@contextmanager
def pumping(step: Callable[[], None], pause: float) -> Iterator[None]:
    stop = threading.Event()

    def pump() -> None:
        while not stop.wait(pause):
            step()

    pool = ThreadPoolExecutor(1)
    pumped = pool.submit(pump)
    try:
        yield
    finally:
        stop.set()
        # After a failure, a step may be stuck on a pipe until the sandbox kills its reader.
        pool.shutdown(wait=False)
    pumped.result(PATIENCE)

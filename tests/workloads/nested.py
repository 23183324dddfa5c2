"""nested.py WORKLOAD [LIBRARY]: Python workloads with known answers."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable


def burn(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(20000):
            pass


def sixty() -> None:
    burn(0.12)


def thirty() -> None:
    burn(0.06)


def tén() -> None:
    burn(0.02)


def middle() -> None:
    sixty()  # The line that tests look for.
    thirty()
    tén()


class Worker:
    def outer(self, rounds: int) -> None:
        for _ in range(rounds):
            middle()


def split() -> None:
    threads = [threading.Thread(target=Worker().outer, args=(10,)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def load_native() -> Callable[[float], None]:
    import ctypes  # A static interpreter cannot load it.

    run = ctypes.CDLL(sys.argv[2]).run
    run.argtypes = [ctypes.c_double]
    return run


def extension() -> None:
    native = load_native()

    def through_c(seconds: float) -> None:
        native(seconds)

    list(map(through_c, [1.0]))


def pure() -> None:
    for _ in range(50000):
        pass


def alternate() -> None:
    native = load_native()

    def foreign() -> None:
        native(0.001)

    for _ in range(500):
        pure()
        foreign()


def nap() -> None:
    time.sleep(1.5)


def hoard() -> list[bytes]:
    return [b"x" * (1 << 20) for _ in range(200)]


def grow() -> None:
    burn(0.3)
    kept = hoard()
    burn(0.3)
    del kept


def descend(depth: int) -> None:
    if depth > 0:
        descend(depth - 1)
    else:
        for _ in range(5):
            middle()


def deep() -> None:
    descend(200)


def generate() -> None:
    """Each function is freed before the next is made, and so often gets the same addresses."""
    for letter in "abcde":
        scope = {"burn": burn}
        exec(f"def made_{letter}(seconds): burn(seconds)", scope)  # noqa: S102
        scope[f"made_{letter}"](0.3)
        scope.clear()


def fork() -> None:
    """Forks without telling Python, as uWSGI does."""
    import ctypes

    if ctypes.PyDLL(None).fork() == 0:
        Worker().outer(5)
        os._exit(0)
    os.wait()


def steady() -> None:
    deadline = time.monotonic() + 120
    while not os.path.exists("stop") and time.monotonic() < deadline:
        middle()


WORKLOADS: dict[str, Callable[[], None]] = {
    workload.__name__: workload
    for workload in (split, extension, alternate, nap, grow, deep, generate, fork, steady)
}
WORKLOADS[sys.argv[1]]()

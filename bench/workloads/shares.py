"""shares.py SECONDS: three functions at 60, 30 and 10% of the CPU time. The last one calls zlib."""

import sys
import time
import zlib

ROUND_S = 0.05
DATA = bytes(range(256)) * 1024


def sixty(end: float) -> None:
    while time.thread_time() < end:
        total = 0
        for number in range(4000):
            total += number * number


def thirty(end: float) -> None:
    while time.thread_time() < end:
        words = {}
        for number in range(1000):
            words[str(number)] = number


def ten(end: float) -> None:
    while time.thread_time() < end:
        zlib.adler32(DATA)


def main() -> None:
    while time.thread_time() < float(sys.argv[1]):
        start = time.thread_time()
        sixty(start + 0.6 * ROUND_S)
        thirty(start + 0.9 * ROUND_S)
        ten(start + ROUND_S)


main()

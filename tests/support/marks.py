"""How code in a worker tells its test what ran, and waits for it. Both go through files, not the store."""

import os
from pathlib import Path

from tests.support.waiting import pause


def mark(text):
    with open(os.environ["MARKS"], "a") as marks:
        marks.write(f"{text} {os.getpid()}\n")


def is_open(name):
    return Path(f"{os.environ['MARKS']}.{name}").exists()


async def gate(name):
    while not is_open(name):
        await pause(0.01)

"""Run as a program, it is a client that gevent has patched, before or after Depute was imported."""

import sys

if __name__ == "__main__":
    from gevent import monkey

    if sys.argv[1] == "after":  # as with gunicorn's --preload
        import depute  # noqa: F401
    monkey.patch_all()

import asyncio

import psutil
import pytest

from depute import Depute, DeputeError
from tests.support.marks import gate

app = Depute()


@app.subagent()
async def held(ctx, name: str) -> str:
    await gate(name)
    return name


@app.subagent()
def repeat(ctx, times: int) -> str:
    return ctx.step("text", lambda: "ab") * times


def is_async_code():
    """What Django asks before each query."""
    return asyncio._get_running_loop() is not None  # noqa: SLF001


def converse(number):
    session = app.sync.session(f"s{number}")
    with session.turn() as turn:
        assert turn.step("query", is_async_code) is False
        attempt = turn.delegate(repeat, number)
        turn.append(number)
    assert attempt.result(40) == "ab" * number and session.transcript() == [number]


def use():
    import os

    import gevent

    session = app.sync.session("s")
    attempt = session.delegate(held, "a")
    with gevent.Timeout(0.05, False):
        attempt.result()
        raise AssertionError("the gate is shut")
    waiting = gevent.spawn(attempt.result, 40)
    gevent.joinall([gevent.spawn(converse, number) for number in range(1, 30)], raise_error=True)
    assert not waiting.ready() and not is_async_code()
    open(f"{os.environ['MARKS']}.a", "w").close()
    assert waiting.get() == "a"

    assert len(session.delegate(repeat, 1_000_000).result(40)) == 2_000_000
    descriptors = psutil.Process().num_fds()
    for _ in range(30):
        session.delegate(repeat, 100_000).result(40)
    assert psutil.Process().num_fds() < descriptors + 20
    with pytest.raises(DeputeError, match="delegate it to a worker"), session.turn() as turn:
        turn.exec(["true"])
    print("all is well")


if __name__ == "__main__":
    if "local" in sys.argv:
        with app.sync.local():
            use()
    else:
        use()

"""Waiting until replicas have all that the primary has."""

from typing import Any

from depute.store.failures import Unreplicated
from depute.store.wire import Command

_PATIENCE_MS = 1000
# A write that changes nothing. It is a script only so that a full Redis takes it.
_WRITE = '#!lua flags=allow-oom\nreturn redis.call("HINCRBY", KEYS[1] .. "meta", "sequence", 0)'


def barrier(prefix: str, count: int) -> list[Command]:
    """The two commands that do the waiting.

    WAIT covers only what came before the connection's own last write. A read, or a script that finds its work
    done, writes nothing, and yet its answer may rest on a write that no replica has. Hence the first.
    """
    return [("EVAL", _WRITE, "1", prefix), ("WAIT", str(count), str(_PATIENCE_MS))]


def check_barrier(replies: list[Any], count: int) -> None:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    if replies[-1] < count:
        raise Unreplicated(f"{replies[-1]} of its replicas answered and min_replicas is {count}")


def await_replicas(connection: Any, prefix: str, count: int) -> None:
    connection.send_packed_command(connection.pack_commands(barrier(prefix, count)), check_health=False)
    check_barrier([connection.read_response(), connection.read_response()], count)

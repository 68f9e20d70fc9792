"""Noticing that Redis has evicted keys. The lists of who waits may be among them, and then nobody is notified."""

import threading
from collections.abc import Callable
from typing import Any

from depute.store.connections import disconnect, server_info

_PAUSE_SECONDS = 1
# Each waiter reads the store again after an eviction, and a full Redis evicts all the time.
_READS_A_SECOND = 200


def watch_evictions(
    info: dict[str, str], connect: Callable[[], Any], count_waiters: Callable[[], int], on_eviction: Callable[[], None]
) -> Callable[[], None]:
    """Watches on a thread, if the server's `info` shows a volatile policy. Returns the function that stops it."""
    stopped = threading.Event()

    def watch() -> None:
        known, connection = info.get("evicted_keys"), None
        while not stopped.wait(max(_PAUSE_SECONDS, count_waiters() / _READS_A_SECOND)):
            if not count_waiters():
                continue
            try:
                connection = connection or connect()
                evicted = server_info(connection, "stats").get("evicted_keys")
            except Exception:  # callers learn of an outage from their own calls
                if connection:
                    disconnect(connection)
                connection = None
                continue
            if evicted != known:
                known = evicted
                on_eviction()
        if connection:
            disconnect(connection)

    if info.get("maxmemory_policy", "").startswith("volatile-"):
        threading.Thread(target=watch, name="depute-evictions", daemon=True).start()
    return stopped.set

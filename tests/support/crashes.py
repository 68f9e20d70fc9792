"""Kills this process at the point that CRASH_AT names: "before <script>", "after <script>" or "publishing"."""

import os
import signal

from depute.store.store import Store
from depute.workers.celery.publisher import KombuPublisher


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def arm():
    point, call = os.environ.get("CRASH_AT"), Store.call

    async def fatal_call(self, name, args):
        if point == f"before {name}":
            die()
        reply = await call(self, name, args)
        if point == f"after {name}":
            die()
        return reply

    if point == "publishing":
        KombuPublisher.__call__ = die
    elif point:
        Store.call = fatal_call

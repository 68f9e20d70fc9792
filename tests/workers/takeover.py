"""What the tests of takeovers and keepers share."""

import os
import signal
from contextlib import suppress

import psutil

from tests.support.waiting import PATIENCE, until

# No lease lapses within a test, so whatever is taken over was found dead.
NO_LAPSE = {"lease_seconds": 600}


def keepers(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * any("keeper_process" in word for word in child.cmdline())
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def seen(client):
    """By pid, when each process's subscription was last seen."""
    rows = client.zrange("depute:{default}:connected", 0, -1, withscores=True)
    return {int(process.split(":")[-2]): at for process, at in rows}


async def until_watched(client, count):
    """Until that many processes have been seen, and seen again, so that each is a witness for the others."""
    first = await until(lambda: sum(map(bool, seen(client).values())) >= count and seen(client), "their subscriptions")
    await until(lambda: sum(at > max(first.values()) for at in seen(client).values()) >= count, "their next renewals")


async def until_outlived(attempt, leases=1):
    """Until its lease has been renewed past the time at which it would have lapsed, that many times over."""
    for _ in range(leases):
        end = (await attempt.record()).owner_lease.lease_expires_at

        async def is_past(end=end):
            record = await attempt.record()
            assert record.generation == 1
            assert record.owner_lease, "it has lost its lease"
            return record.owner_lease.heartbeat_at > end

        await until(is_past, "a renewal past the lease")


async def check_takeover(fleet, module, client, kill=os.killpg, pool="asyncio"):
    first = await fleet.worker("-c", "1", pool=pool)
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")
    await fleet.worker("-c", "1", pool=pool)
    await until_watched(client, 2)
    side = keepers(first)

    kill(first.pid, signal.SIGKILL)
    await fleet.until_marked("held", 2)
    fleet.open_gate("held")

    assert await attempt.result(PATIENCE) == 2
    assert len(side) == 1
    await until(lambda: has_ended(side[0]), "the keeper's end")

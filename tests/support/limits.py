"""Looking at a rig's named limits, and moving its clock past their windows."""

import time

import redis

from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import allowance_page
from tests.support.waiting import until, until_record


async def allowance(rig, name, tenant=None):
    return (await allowance_page(unwrap(rig.app), name, tenant)).allowances[0]


async def until_waiting(rig, name, count, tenant=None):
    async def check():
        return (await allowance(rig, name, tenant)).waiting == count

    await until(check, f"{count} waiters at {name}")


async def until_lent(rig, name):
    async def check():
        return not (await allowance(rig, name)).running

    await until(check, f"every place of {name} to be given back")


async def is_held(attempt, name):
    await until_record(attempt, waiting_reason="limit", waiting_detail=name)
    return attempt


async def later(rig, seconds):
    rig.store.clock_shift += int(seconds * 1000)
    await unwrap(rig.app).link.sweeper.timers()


async def at_noon(rig):
    """So that no day ends during the test."""
    await later(rig, (43_200 - time.time()) % 86_400)


def limit_keys(rig):
    """The kinds of key that allowances and reservations have now."""
    with redis.from_url(rig.store.url, decode_responses=True) as client:
        names = {key.partition("}:")[2] for key in client.scan_iter()}
    stems = ("gate:#", "blocked:", "held", "party:", "reservation")
    return {name.partition(":")[0] for name in names if name.startswith(stems)}

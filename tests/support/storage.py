"""What a rig's store holds, and the passing of time in it."""

import redis

from depute.tasks.core.archiving import archive_idle, delete_unused_objects
from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import until

DAY = 86_400
_OF_THE_FLEET = {"meta", "rung", "catalogue", "served", "workers", "alive", "profiles", "gate"}
_OF_THE_FLEET |= {"limits", "limits-declared", "allowances", "process-leases", "connected"}


def sizes(app):
    """The bytes of each key that is no part of the fleet's own state and has no expiry, by its short name."""
    with redis.from_url(unwrap(app).store.url, decode_responses=True) as client:
        names = {key: key.partition("}:")[2] for key in client.keys("depute:{*") if client.ttl(key) == -1}
        found = {name: client.memory_usage(key, samples=0) or 0 for key, name in names.items()}
    return {name: size for name, size in found.items() if name.partition(":")[0] not in _OF_THE_FLEET}


def stored_bytes(app):
    return sum(sizes(app).values())


async def pass_time(app, seconds):
    """Moves the store's clock, and runs the sweeps. No attempt may be running."""
    link = unwrap(app).link
    link.store.clock_shift += int(seconds * 1000)
    await link.sweeper.retention()
    for _ in range(3):
        await link.sweeper.timers()
    await archive_idle(link.store)
    await delete_unused_objects(link.store)


async def archived(app):
    """Lets all that is idle be archived, and the objects that this frees be deleted."""

    async def is_done():
        await pass_time(app, 301)
        return "idle" not in sizes(app)

    await until(is_done, "the archiving")
    await pass_time(app, 0)
    await pass_time(app, 3601)


async def until_nothing_is_left(app, bucket=None):
    async def is_empty():
        await pass_time(app, 30 * DAY)
        return not sizes(app) and not (bucket and bucket.paths())

    try:
        await until(is_empty)
    except AssertionError:
        raise AssertionError(f"these are left: {sizes(app)}, {bucket and bucket.paths()}") from None

"""Calling under a rig's named limits, looking at them, and moving its clock past their windows."""

import time

import redis

from depute import Budget
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import allowance_page
from tests.support.waiting import until, until_record


class Calls:
    """A subagent with one step, which marks its name, waits at the gate of that name if it `holds`, and spends."""

    def __init__(self, rig, **options):
        self._rig = rig

        @rig.subagent(**options)
        async def call(ctx, job: dict) -> str:
            async def ask_model():
                rig.mark(job["name"])
                if job.get("holds"):
                    await rig.gate(job["name"])
                if "spend" in job:
                    await ctx.spend(**job["spend"])
                return job["name"]

            reserve = Budget(**job["reserve"]) if "reserve" in job else None
            return await ctx.step("model", ask_model, limits=job["limits"], reserve=reserve)

    async def start(self, name, limits, tenant=None, **job):
        session = self._rig.session(tenant or "s", metadata={"tenant": tenant} if tenant else None)
        return await session.delegate("call", {"name": name, "limits": limits.split(), **job})

    async def finish(self, name, limits, tenant=None, **job):
        await (await self.start(name, limits, tenant, **job)).result()

    async def hold(self, name, limits, tenant=None, **job):
        """Returns once the step has its limits, which it keeps until its gate is opened."""
        attempt = await self.start(name, limits, tenant, holds=True, **job)
        await self._rig.until_marked(name)
        return attempt


def tokens(reserved, spent=None):
    return {"reserve": {"tokens": reserved}} | ({} if spent is None else {"spend": {"tokens": spent}})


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

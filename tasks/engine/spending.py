"""Charging an attempt: its budgets, the limits of the steps that it is in, and the daily usage."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from depute.records.limits import tenant_of
from depute.records.options import Spending
from depute.tasks.engine.owner import Owner
from depute.tasks.engine.reservations import NOTHING, Reservation, held_in
from depute.tasks.journal.calls import Call
from depute.tasks.journal.journal import Effect
from depute.tasks.journal.stamps import Stamp


async def spend(owner: Owner, amounts: Mapping[str, float], key: str | None) -> None:
    usage, held = Spending.parse("spend", amounts).model_dump(), held_in(owner.scope)
    this_try = _try_of(owner, held)
    identity = owner.identify("spend", [usage, this_try] if this_try else usage, key)
    groups = {key: tenant_of(owner.traits.metadata, key) for key in owner.runtime.usage_keys}
    await _charge(owner, identity, usage, groups=groups or None, reservations=[one.name for one in held] or None)


async def milestone(owner: Owner, name: str, passed: bool) -> None:
    identity = owner.identify("milestone", [owner.runtime.check_id("a milestone's name", name), passed])
    await _charge(owner, identity, {"milestone_failures": int(not passed)})


def _try_of(owner: Owner, held: list[Reservation]) -> str | int | None:
    """What tells a step's spending from that of its earlier tries, each of which made the call again.

    What follows an inner step may pay for that step, which does not run again.
    """
    scope = owner.scope
    if not owner.is_in_step or scope.has_steps:
        return None
    if held and held[-1].path == scope.path:
        return held[-1].try_id
    return owner.journal.stamps.last_restart(scope.path)


async def _charge(owner: Owner, identity: str, usage: Mapping[str, float], **where: Any) -> None:
    scope = owner.scope
    # A repeat of a key charges nothing.
    spent = {} if identity in owner.journal.entries else {meter: n for meter, n in usage.items() if n}
    charging = Effect(partial(owner.store.spend, usage=usage, **where))
    # A step's first spending is usually for the result that it is about to return, which a pause could lose.
    may_wait, scope.has_spent = scope.has_spent or not owner.is_in_step, True

    async def until_granted(call: Call[None]) -> None:
        if not call.recorded:
            await Reservation(owner, call, NOTHING).take()

    verdict = await owner.value(identity, charging, Stamp(spent=spent))
    if verdict == "paused" and may_wait:
        await owner.call(scope.uncounted("pause", identity), until_granted)
    elif verdict and verdict != "paused":
        await owner.lease.stop("stop")  # a budget is spent, and the function must not make one more call

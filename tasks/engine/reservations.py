"""What each try of a step takes from its limits and budgets: the wait for it, and giving it back."""

import asyncio
from collections.abc import Iterable
from contextvars import Context
from typing import Any, NamedTuple, Self

from pydantic_core import to_json

from depute.records.errors import InvalidInput
from depute.records.limits import Limit, stored_rules, tenant_of
from depute.records.names import milliseconds, new_id
from depute.records.options import Budget, amounts_of
from depute.records.values import fingerprint
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.threads import spawn
from depute.tasks.core.waiting import wait_until
from depute.tasks.engine.activity import SETTLE_SECONDS
from depute.tasks.engine.owner import Owner
from depute.tasks.journal.calls import Call
from depute.tasks.journal.scopes import Scope

Limits = Iterable[Limit | str]
_LEAST_COOLDOWN_MS = 10


class Needs(NamedTuple):
    """What a step has to take before it runs."""

    limits: tuple[Limit, ...] = ()
    """The narrowest first."""
    amounts: dict[str, float] | None = None

    @classmethod
    def of(cls, runtime: Runtime, limits: Limits, reserve: Budget | None) -> Self:
        if isinstance(limits, str | Limit) or not isinstance(limits, Iterable):
            raise InvalidInput("limits takes a list of limits or their names, such as limits=['openai']")
        if reserve is not None and (
            not isinstance(reserve, Budget) or reserve.milestone_failures is not None or reserve.on_exceeded != "fail"
        ):
            raise InvalidInput("reserve takes a Budget of tokens, cost or turns, such as Budget(tokens=4000)")
        found = {limit.name: limit for limit in map(runtime.find_limit, limits)}
        narrowest_first = sorted(found.values(), key=lambda limit: limit.per is None)
        return cls(tuple(narrowest_first), amounts_of(reserve) or None if reserve else None)


NOTHING = Needs()


class Reservation:
    """Of one try. With no needs it holds nothing, and only waits for as long as a budget's question is open."""

    def __init__(self, owner: Owner, call: Call[Any], needs: Needs) -> None:
        self._owner, self._call, self.needs = owner, call, needs
        self.path, self.name, self.try_id = call.identity, fingerprint(call.identity), new_id("try")
        outer = held_in(owner.scope)
        if shared := [limit.name for one in outer for limit in one.needs.limits if limit in needs.limits]:
            raise InvalidInput(f"an enclosing step already has the limit {shared[0]!r}; name it in only one of them")
        self._covered = sorted({meter for one in outer for meter in one.needs.amounts or ()})
        meters = [f"${meter}" for meter in needs.amounts or () if meter not in self._covered]
        self.rank = min([*meters, *(limit.name for limit in needs.limits)], default="")
        self._lock = asyncio.Lock()
        self._is_resting = self._is_over = self._is_under_review = False
        self.returning = 0

    async def take(self) -> None:
        """Returns once it has all that it needs."""
        try:
            await self._wait(self._owner.scope, is_return=False)
        except BaseException:
            self.release(is_unused=True)
            raise

    def release(self, *, is_unused: bool = False, cooldown: float | None = None) -> asyncio.Task[None]:
        """The caller need not wait for that. What a lost lease leaves behind, the store frees by itself."""
        self._is_over = True
        duration = None if cooldown is None else max(milliseconds(cooldown), _LEAST_COOLDOWN_MS)
        return spawn(self._release(is_unused=is_unused, cooldown=duration))

    def review(self) -> None:
        if not (self._is_resting or self._is_under_review or self._is_over):
            self._is_under_review = True
            self._owner.lease.loop.call_later(SETTLE_SECONDS, lambda: spawn(self._rest()), context=Context())

    async def come_back(self, scope: Scope) -> None:
        async with self._lock:
            is_ending = self._call.is_cancelled or (self._call.scope and self._call.scope.has_timed_out)
            if self._is_resting and not (self._is_over or is_ending):
                await self._wait(scope, is_return=True)
                self._is_resting = False

    async def _rest(self) -> None:
        async with self._lock:
            self._is_under_review = False
            if not (self._is_over or self.returning or self._owner.activity.is_working_in(self.path)):
                self._is_resting = True
                await self._release(rests=True)

    async def _release(self, **how: Any) -> None:
        owner = self._owner
        await owner.lease.write(owner.store.release_reservation, name=self.name, try_id=self.try_id, **how)

    async def _wait(self, scope: Scope, is_return: bool) -> None:
        owner, lease, metadata = self._owner, self._owner.lease, self._owner.traits.metadata
        limits = [
            {
                "name": limit.name,
                "tenant": tenant_of(metadata, limit.per),
                "rules": to_json(stored_rules(limit)).decode(),
            }
            for limit in self.needs.limits
        ]

        async def is_taken(heard: set[str]) -> bool | None:
            if is_return and self._is_over:  # a branch that its step has left behind
                return True
            refusal = await lease.write(
                owner.store.reserve,
                name=self.name,
                try_id=self.try_id,
                limits=limits or None,
                amounts=self.needs.amounts,
                covered=self._covered or None,
            )
            if not refusal:
                return True
            if "stop" in refusal:
                await lease.stop("stop")
            wait.reason, wait.detail, wait.reservation = refusal["reason"], refusal["detail"], self.name
            wait.block()
            return None

        # Unloading would give up what the enclosing steps hold, and run them again.
        with owner.activity.pinned(bool(scope.holds)):
            async with owner.activity.wait(scope, "limit") as wait:
                wait.is_return = is_return
                await wait_until(owner.store, [f"{self.name}:{lease.token}"], is_taken)
                # The try takes back what the steps around it have lent, once it can lend its own meanwhile.
                wait.is_return = is_return or self.needs != NOTHING


def held_in(scope: Scope) -> list[Reservation]:
    """Those of the steps that the scope lies in, from the outermost."""
    return [hold for hold in scope.holds if isinstance(hold, Reservation)]

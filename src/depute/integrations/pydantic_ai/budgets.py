"""Charging an agent's usage, and seeing the end of its budget in time."""

from contextlib import suppress
from typing import Any

from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse
from pydantic_ai.usage import RunUsage
from pydantic_core import to_json

from depute.integrations.runs.model_calls import Usage
from depute.records.attempts import AttemptRecord
from depute.records.errors import NotFound
from depute.tasks.client.context import Context
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector
from depute.tasks.journal.entries import Value

# One more round with tools and then the last call make two, each with a longer prompt than the one before.
_CALLS_IN_RESERVE = {"turns": 2, "tokens": 3, "cost": 3}
_ROUNDING = 1e-12


def usage_of(answer: Any) -> Usage:
    """Of a model's answer as it is journaled, which pydantic-ai has yet to price."""
    [response] = ModelMessagesTypeAdapter.validate_json(to_json([answer.get("response", answer)]))
    assert isinstance(response, ModelResponse)
    cost = response.usage.cost
    if cost is None and response.model_name:
        with suppress(LookupError):
            cost = response.cost().total_price
    return {"turns": 1, "tokens": response.usage.total_tokens, "cost": float(cost or 0)}


class Meter:
    def __init__(self, context: Context) -> None:
        self._context, self._owner = context, unwrap(context).owner
        self._charged = self._latest = {"turns": 0.0, "tokens": 0.0, "cost": 0.0}
        self._budgeted: list[str] | None = [] if self._owner.is_turn else None

    def note_paid(self, paid: Any) -> None:
        """For a request whose step has charged it."""
        self._charged, self._latest = {meter: self._charged[meter] + paid[meter] for meter in paid}, paid

    async def charge(self, usage: RunUsage, run_step: int) -> None:
        """Charges what the run has used since the last charge."""
        total = {"turns": usage.requests, "tokens": usage.total_tokens, "cost": float(usage.cost or 0)}
        due = {meter: max(total[meter] - self._charged[meter], 0) for meter in total}
        if any(amount > _ROUNDING for amount in due.values()):
            self._charged, self._latest = total, due
            await self._context.spend(
                turns=int(due["turns"]), tokens=int(due["tokens"]), cost=due["cost"], key=str(run_step)
            )

    async def is_nearly_spent(self) -> bool:
        """Whether the attempt's budget, or an ancestor's, leaves room for only one more call."""
        owner, identity = self._owner, self._owner.identify("budget")
        if self._budgeted == []:
            return False

        async def decide() -> Value:
            is_low = any(map(self._is_low, await owner.store.persist(self._records)))
            return Value.of(is_low if self._budgeted else None)

        # The entry says that there is no budget, so that a replay leaves out the same calls as the first run.
        if (is_low := await owner.value(identity, decide)) is None:
            self._budgeted = []
        return bool(is_low)

    def _is_low(self, record: AttemptRecord) -> bool:
        """A budget that asks pauses the agent at its limit, and a person may then grant more."""
        budget = record.budget
        limits = budget.model_dump(exclude_none=True) if budget and budget.on_exceeded == "fail" else {}
        return any(
            limits[meter] - getattr(record.usage, meter) < calls * (1 if meter == "turns" else self._latest[meter])
            for meter, calls in _CALLS_IN_RESERVE.items()
            if meter in limits
        )

    async def _records(self) -> list[AttemptRecord]:
        read = Inspector(self._owner.runtime).record
        if self._budgeted is not None:
            return [await read(attempt_id) for attempt_id in self._budgeted]
        line = [await read(self._owner.attempt_id)]
        # A detached attempt has no parent attempt, yet shares the budget of the one that started it.
        while line[-1].kind != "turn" and line[-1].parent_run_id:
            try:
                line.append(await read(line[-1].parent_run_id))
            except NotFound:
                break
        self._budgeted = [record.attempt_id for record in line if record.budget]
        return line

"""What `depute history` lists: a run's checkpoints, and what each one changed."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pydantic_core import to_json
from rich.table import Table

from depute.printing import one_line, styled, table
from depute.records.deltas import Delta, diff
from depute.records.workflows import Checkpoint

_VALUE_CHARACTERS = 60


def _changes(path: str, delta: Delta) -> Iterator[str]:
    for operation, sign in (("set", "="), ("append", "+=")):
        if operation in delta:
            yield f"{path} {sign} {one_line(to_json(delta[operation]).decode(), _VALUE_CHARACTERS)}"
    prefix = f"{path}." if path else ""
    for key, member in delta.get("merge", {}).items():
        yield from _changes(prefix + key, member)
    yield from (f"{prefix}{key} removed" for key in delta.get("drop", ()))


def _events(checkpoint: Checkpoint) -> Iterator[str]:
    yield from filter(None, (checkpoint.control, checkpoint.outcome))
    for node, group in groupby(checkpoint.outcomes, key=lambda outcome: outcome.node):
        own = list(group)
        first, last = own[0].ordinal, own[-1].ordinal
        ordinals = "" if first is None else f" #{first}" if first == last else f" #{first}-{last}"
        targets = dict.fromkeys(target for outcome in own for target in outcome.goto)
        error = next((f" ({one_line(outcome.error, 120)})" for outcome in own if outcome.error), "")
        yield f"{node}{ordinals}{' -> ' * bool(targets)}{' '.join(targets)}{error}"


def history_table(checkpoints: list[Checkpoint]) -> Table:
    rows, before = [], dict[str, Any]()
    for checkpoint in checkpoints:
        state = checkpoint.state
        changes = [
            change
            for name in checkpoint.changed
            for change in _changes(name, (name in before and diff(before[name], state[name])) or {"set": state[name]})
        ]
        more = [f"and {len(changes) - 8:,} more"] if len(changes) > 8 else []
        kind = styled(checkpoint.kind, "red" if checkpoint.kind == "failed" else "")
        time = f"{checkpoint.created_at.astimezone():%H:%M:%S}"
        rows.append((checkpoint.sequence, time, kind, ", ".join(_events(checkpoint)), "; ".join(changes[:8] + more)))
        before = state
    return table(("sequence", "time", "kind", "actions", "changes"), rows, unbroken=("time", "kind"))

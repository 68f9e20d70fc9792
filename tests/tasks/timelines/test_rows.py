"""A row's two times may come from different clocks, as when Redis's is set back between them."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from depute.tasks.journal import entries
from depute.tasks.timelines.rows import Heads, Rows

EARLY, LATE = 1000, 2000
VALUE = f'{{"value":{EARLY}}}'
CHILD = entries.dump(entries.Child("child", place=0, awaited=True)).decode()
OUTLINES = {"child": {"name": "n", "status": "completed", "accepted_at": LATE, "terminal_at": EARLY, "tries": 1}}
BEGUN = {"attempt": "attempt", "started": LATE, "resumed": LATE}
JOURNALS = {
    "a step": Heads({"a": VALUE}, {"a": {"started": LATE, "ended": EARLY}}),
    "a child": Heads({"#delegate": CHILD}, {}),
    "a sleep that fell due": Heads({"#sleep": VALUE}, {"#sleep": {"started": LATE}}),
    "a step that its attempt's end cut short": Heads({}, {"a/#begun": BEGUN}),
    "a step left open inside one that ended": Heads({"a": VALUE}, {"a": {"ended": EARLY}, "a/b/#begun": BEGUN}),
    "a step that takes its start from one inside": Heads(
        {"a": VALUE, "a/b": VALUE}, {"a": {"ended": EARLY}, "a/b": {"started": LATE, "ended": LATE}}
    ),
}


@pytest.mark.parametrize("case", JOURNALS)
def test_no_row_ends_before_its_start(case):
    record = SimpleNamespace(
        attempt_id="attempt",
        kind="subagent",
        terminal_at=datetime.fromtimestamp(EARLY / 1000, UTC) if "cut short" in case else None,
        owner_lease=True,
        generation=1,
        execution_status="running",
    )

    rows = Rows(record, JOURNALS[case], OUTLINES, now=EARLY).in_order()

    assert {(row["started_ms"], row["ended_ms"]) for row in rows} == {(LATE, LATE)}

"""Each check, on a few observations that break its rule and on some that only seem to."""

import pytest

from chaos.checks import CHECKS, check
from chaos.observations import (
    Accepted,
    Began,
    Consumed,
    Deleting,
    Ended,
    Expected,
    Held,
    Key,
    Ledger,
    Observations,
    Paced,
    Process,
    Stepped,
    Stepping,
    Surprise,
    Transcript,
    Waiting,
    Wrote,
)


def transcript(*turns, session="s"):
    entries = [{"turn": f"t{n}", "generation": 1, "after": n, "results": []} | turn for n, turn in enumerate(turns)]
    return Transcript(session, entries)


def began(generation, at):
    return Began("a", "s", generation, at)


def stepping(generation, at=0, attempt="a"):
    return Stepping("step", attempt, "s", generation, at)


def turn(attempt, since, until, session="s"):
    return Held("turn", session, 1, attempt, since, until)


def stint(since, until):
    return Held("limit", "concurrency", 2, "a", since, until)


ACCEPTED, DONE = Accepted("a", "s", "request", "s"), Ended("a", "completed")
CHILD, TAKEN = Accepted("a", "s", "request", "parent"), transcript({"results": ["a"]})

BROKEN = {
    "never_ended": {
        "acknowledged": [ACCEPTED],
        "seen only by its function": [began(1, 0)],
    },
    "two_outcomes": {
        "statuses": [DONE, Ended("a", "cancelled")],
        "digests": [Ended("a", "completed", "x"), DONE, Ended("a", "completed", "y")],
        "values": [Ended("a", "completed", value=1), Ended("a", "completed", value=2)],
        "attempts of one request": [
            *(ACCEPTED, DONE, Began("b", "s", 1, 0, "request", "s"), Ended("b", "completed")),
            transcript({"results": ["a", "b"]}),
        ],
    },
    "result_lost": {
        "by a session": [ACCEPTED, DONE, transcript({})],
        "though its wait returned": [ACCEPTED, DONE, Waiting("w", "s"), Consumed("w", [])],
        "beside a wait for another": [ACCEPTED, DONE, Waiting("w", "s", "b")],
        "by a parent that completed": [CHILD, DONE, Ended("parent", "completed"), Waiting("w", "s")],
        "with a committed turn": [turn("t0", 0, 1), Ended("t0", "completed"), transcript()],
    },
    "consumed_twice": {
        "by two turns": [transcript({"results": ["a"]}, {"results": ["a"]})],
        "by one turn": [transcript({"results": ["a", "a"]})],
        "by a turn and a wait": [TAKEN, Consumed("w", ["a"])],
        "by two waits": [Consumed("v", ["a"]), Consumed("w", ["a"])],
    },
    "stale_write": {
        "sent after the next owner began": [DONE, began(1, 0), began(2, 5), Wrote("a", 1, 6)],
        "stored after the next owner's": [Ledger("a", [[1, 0], [2, 0], [1, 1]])],
        "an outcome": [began(1, 0), began(2, 5), Ended("a", "completed", value={"generation": 1})],
        "a continuation's commit": [DONE, began(2, 5), transcript({"turn": "a"})],
        "the entry of a turn that lost": [Ended("t0", "cancelled"), transcript({})],
        "under a reissued generation": [DONE, began(1, 0), began(1, 5)],
    },
    "step_run_again": {
        "by a later owner": [DONE, stepping(1), Stepped("step", "a", 1), stepping(2)],
        "by the same owner": [DONE, stepping(1), Stepped("step", "a", 1), stepping(1, at=1)],
        "by a later occurrence": [
            *(DONE, Ended("b", "completed"), stepping(3), Stepped("step", "a", 3)),
            stepping(1, at=9, attempt="b"),
        ],
        "with another value": [Stepped("step", "a", 1), Stepped("step", "a", 2)],
        "an append": [Ledger("a", [[1, 0], [1, 0]])],
    },
    "two_active_turns": {
        "in time": [turn("x", 0, 2), turn("y", 1, 3)],
        "in the transcript": [transcript({}, {"after": 0})],
    },
    "limit_exceeded": {
        "concurrency": [stint(0, 9), stint(1, 3), stint(2, 4)],
        "rate": [Paced(10, 0, 0.01), Paced(10, 0, 0.11), Paced(10, 0, 0.12)],
    },
    "wrong_state": {"a total": [Expected("a", {"total": 3}), Ended("a", "completed", value={"total": 4})]},
    "orphaned_process": {"a command": [Process(7, ["sleep"], has_owner=False)]},
    "key_left": {"a journal": [Key("depute:{default}:journal:a", expires=False)]},
    "surprise": {
        "a crash": [Surprise("worker", "exited")],
        "a failure": [Ended("a", "failed", category="execution_error", error="KeyError")],
    },
}

SOUND = {
    "a result that one turn took, in a transcript read twice": [ACCEPTED, ACCEPTED, DONE, TAKEN, TAKEN],
    "work of a deleted session": [ACCEPTED, Deleting("s")],
    "an outcome whose content had expired": [Ended("a", "completed", "x", 1), Ended("a", "completed", "x")],
    "a bare wait that died": [ACCEPTED, DONE, Waiting("w", "s")],
    "a wait for that very result": [ACCEPTED, DONE, Waiting("w", "s", "a")],
    "the child of a cancelled parent": [CHILD, DONE, Ended("parent", "cancelled")],
    "a replayed wait": [CHILD, DONE, Ended("parent", "completed"), Consumed("w", ["a"]), Consumed("w", ["a"])],
    "a turn that did not commit": [turn("t0", 0, 1), Ended("t0", "failed"), transcript()],
    "an old owner that wrote in time and began late": [DONE, began(2, 5), Wrote("a", 1, 4), began(1, 9)],
    "owners that append in order": [Ledger("a", [[1, 0], [1, 1], [3, 0]])],
    "a step in flight at a crash": [DONE, stepping(1), stepping(2), Stepped("step", "a", 2), Stepped("step", "a", 2)],
    "an old owner that runs a step late": [DONE, stepping(2), Stepped("step", "a", 2), stepping(1, at=9)],
    "turns in a row, and in two sessions": [turn("x", 0, 2), turn("y", 2.1, 3), turn("z", 0, 3, session="other")],
    "a limit that is just met": [stint(0, 9), stint(1, 3), stint(4, 5)],
    "starts that a pause bunched up": [Paced(10, 0, 3), Paced(10, 0, 3), Paced(10, 0, 3)],
    "the expected state, or none": [Expected("a", {"total": 3}), DONE, Ended("a", "completed", value={"total": 3})],
    "a live worker": [Process(7, ["python"], has_owner=True)],
    "keys that stay or expire": [Key("depute:{default}:meta", expires=False), Key("depute:{default}:tally", True)],
    "a planned failure": [Ended("a", "failed", category="execution_error", error="Planned")],
}


@pytest.mark.parametrize("kind", [one.__name__ for one in CHECKS])
def test_a_broken_rule_is_reported_as_that_and_nothing_else(kind):
    for case, events in BROKEN[kind].items():
        assert {violation.kind for violation in check(Observations(events))} == {kind}, case


@pytest.mark.parametrize("case", SOUND)
def test_what_faults_may_cause_is_no_violation(case):
    assert check(Observations(SOUND[case])) == []

"""The checker. It reads only the observations, and imports nothing of Depute.

A line that is missing, because its process died before writing it, never makes a violation: each check rests on lines
that are there, or on those of the auditor, which is not killed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

from chaos.observations import (
    Accepted,
    Began,
    Consumed,
    Deleting,
    Ended,
    Entry,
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

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_LASTING_KEYS = ("meta", "rung")
_RATE_SLACK_SECONDS = 0.02
_RATE_WINDOW = 50


class Violation(NamedTuple):
    kind: str
    detail: str


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def attempts(observations: Observations) -> dict[str, str]:
    """The session of each attempt that was acknowledged or ran."""
    sightings: list[Accepted | Began | Stepping] = [
        *observations.of(Accepted),
        *observations.of(Began),
        *observations.of(Stepping),
    ]
    return {one.attempt: one.session for one in sightings}


def _requests(observations: Observations) -> list[Accepted | Began]:
    return [*observations.of(Accepted), *(began for began in observations.of(Began) if began.request)]


def _deleted(observations: Observations) -> set[str]:
    return {one.session for one in observations.of(Deleting)}


def _statuses(observations: Observations) -> dict[str, str]:
    return {ended.attempt: ended.status for ended in observations.of(Ended)}


def _entries(observations: Observations) -> list[Entry]:
    """Those of committed turns. A session may have been read more than once."""
    reads = observations.of(Transcript)
    return list({(entry["turn"], place): entry for read in reads for place, entry in enumerate(read.entries)}.values())


def _consumers(observations: Observations) -> dict[str, list[str]]:
    consumers = defaultdict(list)
    # A replay reports a journaled wait again.
    waits = {(wait.consumer, tuple(wait.results)) for wait in observations.of(Consumed)}
    for consumer, results in [*waits, *((entry["turn"], tuple(entry["results"])) for entry in _entries(observations))]:
        for result in results:
            consumers[result].append(consumer)
    return consumers


def never_ended(observations: Observations) -> Iterator[str]:
    ended, deleted = _statuses(observations), _deleted(observations)
    for attempt, session in attempts(observations).items():
        if attempt not in ended and session not in deleted:
            yield f"{attempt} of {session} was accepted, and nobody saw it end"


def two_outcomes(observations: Observations) -> Iterator[str]:
    for attempt, endings in _grouped(observations.of(Ended), lambda ended: ended.attempt).items():
        for field in ("status", "digest", "value"):
            seen = [value for ended in endings if (value := getattr(ended, field)) is not None]
            if other := [value for value in seen if value != seen[0]]:
                yield f"{attempt} ended with the {field} {seen[0]}, and also with {other[0]}"
                break
    for request, sightings in _grouped(_requests(observations), lambda one: one.request).items():
        if len(ids := {one.attempt for one in sightings}) > 1:
            yield f"the request {request} became the attempts {', '.join(sorted(ids))}"


def result_lost(observations: Observations) -> Iterator[str]:
    statuses, consumers, deleted = _statuses(observations), _consumers(observations), _deleted(observations)
    returned = {wait.consumer for wait in observations.of(Consumed)}
    # The caller of a bare wait may die holding a result.
    excused = {wait.attempt or wait.session for wait in observations.of(Waiting) if wait.wait not in returned}
    for attempt, one in {one.attempt: one for one in _requests(observations)}.items():
        if attempt in statuses and not (attempt in consumers or attempt in excused or one.session in deleted):
            is_sessions = one.owed_to == one.session
            if one.session not in excused if is_sessions else statuses.get(one.owed_to or "") == "completed":
                yield f"the result of {attempt} never reached {one.owed_to}"
    committed = {entry["turn"] for entry in _entries(observations)}
    for turn, held in _grouped(observations.of(Held), lambda held: held.attempt).items():
        if (
            held[0].kind == "turn"
            and statuses.get(turn) == "completed"
            and not (turn in committed or held[0].what in deleted)
        ):
            yield f"{turn} committed, and is not in the transcript of {held[0].what}"


def consumed_twice(observations: Observations) -> Iterator[str]:
    for result, consumers in _consumers(observations).items():
        if len(consumers) > 1:
            yield f"the result of {result} went to {consumers[0]} and to {consumers[1]}"


def stale_write(observations: Observations) -> Iterator[str]:
    owners, statuses = _grouped(observations.of(Began), lambda began: began.attempt), _statuses(observations)

    def successor(attempt: str, generation: int, before: float = float("inf")) -> int | None:
        later = (one.generation for one in owners.get(attempt, ()) if one.generation > generation and one.at < before)
        return max(later, default=None)

    for attempt, starts in owners.items():
        if len({began.generation for began in starts}) < len(starts):
            yield f"two owners of {attempt} had the same generation"
    for wrote in observations.of(Wrote):
        if later := successor(wrote.attempt, wrote.generation, wrote.sent_at):
            yield f"generation {wrote.generation} of {wrote.attempt} wrote after generation {later} had begun"
    for ledger in observations.of(Ledger):
        for (earlier, _), (generation, _) in pairwise(ledger.entries):
            if generation < earlier:
                yield f"generation {generation} of {ledger.attempt} appended after generation {earlier}"
    values = [
        ended for ended in observations.of(Ended) if isinstance(ended.value, dict) and "generation" in ended.value
    ]
    commits = {(ended.attempt, ended.value["generation"]) for ended in values}
    for attempt, generation in commits | {(entry["turn"], entry["generation"]) for entry in _entries(observations)}:
        if later := successor(attempt, generation):
            yield f"generation {generation} of {attempt} committed, though generation {later} ran"
    for entry in _entries(observations):
        if statuses.get(entry["turn"], "completed") != "completed":
            yield f"{entry['turn']} was {statuses[entry['turn']]}, and its entry was stored"


def step_run_again(observations: Observations) -> Iterator[str]:
    calls = _grouped(observations.of(Stepping), lambda call: call.step)
    # A workflow's later occurrence counts its generations from 1 again.
    began_at = {call.attempt: call.at for call in sorted(observations.of(Stepping), key=lambda call: -call.at)}
    for step, values in _grouped(set(observations.of(Stepped)), lambda value: value.step).items():
        journaled = (began_at.get(values[0].attempt, 0), values[0].generation)
        if len(values) > 1:
            yield f"the step {step!r} returned the values of {len(values)} different calls"
        # An earlier owner may run the step at any time, since it cannot journal it.
        elif sum((began_at[call.attempt], call.generation) >= journaled for call in calls.get(step, ())) > 1:
            yield f"the step {step!r} ran again after generation {values[0].generation} had journaled it"
    for ledger in observations.of(Ledger):
        if len(set(map(tuple, ledger.entries))) < len(ledger.entries):
            yield f"an append of {ledger.attempt} was stored twice"


def _overfull(observations: Observations, kind: str) -> Iterator[str]:
    for what, stints in _grouped(
        (held for held in observations.of(Held) if held.kind == kind), lambda held: held.what
    ).items():
        holders: list[Held] = []
        for held in sorted(stints, key=lambda held: held.since):
            holders = [other for other in holders if other.until > held.since] + [held]
            if len(holders) > held.limit:
                yield f"{what} allows {held.limit}, and was held by {', '.join(one.attempt for one in holders)} at once"


def two_active_turns(observations: Observations) -> Iterator[str]:
    yield from _overfull(observations, "turn")
    misplaced = {
        entry["turn"]: f"{entry['turn']} found {entry['after']} entries in {read.session}, and committed after {place}"
        for read in observations.of(Transcript)
        for place, entry in enumerate(read.entries)
        if entry["after"] != place
    }
    yield from misplaced.values()


def limit_exceeded(observations: Observations) -> Iterator[str]:
    yield from _overfull(observations, "limit")
    # A function may begin long after its dequeue, so only starts that were also asked for within a span count in it.
    starts = sorted(observations.of(Paced), key=lambda start: start.asked_at)
    for place, first in enumerate(starts):
        for before, began_at in enumerate(sorted(start.began_at for start in starts[place : place + _RATE_WINDOW])):
            if before / first.per_second > began_at - first.asked_at + _RATE_SLACK_SECONDS:
                yield f"{before + 1} starts within {began_at - first.asked_at:.3f} s, at {first.per_second:g} a second"
                break


def wrong_state(observations: Observations) -> Iterator[str]:
    expected = {one.attempt: one.state for one in observations.of(Expected)}
    for ended in observations.of(Ended):
        if ended.value is not None and ended.value != expected.get(ended.attempt, ended.value):
            yield f"{ended.attempt} ended in {ended.value}, not in {expected[ended.attempt]}"


def orphaned_process(observations: Observations) -> Iterator[str]:
    for process in observations.of(Process):
        if not process.has_owner:
            yield f"process {process.pid} still runs: {' '.join(process.argv)[-200:]}"


def is_left_over(key: Key) -> bool:
    return not key.expires and key.name.partition("}:")[2] not in _LASTING_KEYS


def key_left(observations: Observations) -> Iterator[str]:
    for key in filter(is_left_over, observations.of(Key)):
        yield f"{key.name} outlasted retention"


def surprise(observations: Observations) -> Iterator[str]:
    for one in observations.of(Surprise):
        yield f"{one.where}: {one.what}"
    for ended in observations.of(Ended):
        if ended.category not in (None, "timeout", "host_process_lost") and "Planned" not in (ended.error or "Planned"):
            yield f"{ended.attempt} failed: {ended.error}"


CHECKS = (
    never_ended,
    two_outcomes,
    result_lost,
    consumed_twice,
    stale_write,
    step_run_again,
    two_active_turns,
    limit_exceeded,
    wrong_state,
    orphaned_process,
    key_left,
    surprise,
)


def check(observations: Observations) -> list[Violation]:
    return [found for one in CHECKS for found in map(partial(Violation, one.__name__), one(observations))]


def evidence(observations: Observations) -> Counter[str]:
    """How much the checks had to go on."""
    expected, stints = (
        {one.attempt for one in observations.of(Expected)},
        Counter(held.kind for held in observations.of(Held)),
    )
    return Counter(
        endings=len(_statuses(observations)),
        deliveries=len(_consumers(observations)),
        reruns=sum(began.generation > 1 for began in observations.of(Began)),
        fenced_writes=len(observations.of(Wrote)),
        steps=len(set(observations.of(Stepped))),
        turns=len(_entries(observations)),
        limited_stints=stints["limit"] // 2,
        paced_starts=len(observations.of(Paced)),
        final_states=len(
            {ended.attempt for ended in observations.of(Ended) if ended.value and ended.attempt in expected}
        ),
    )

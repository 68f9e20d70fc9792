"""Each listing takes its own cursors, wherever they point, and refuses all else."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from depute import InvalidInput
from depute.records import cursors
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.workflows.history import changes
from tests.fuzz.world import ODD, anything, app, examples


async def first_event(world, cursor):
    """A cursor at the end would wait for good, so the stream is only opened."""
    await world.session.events(cursor).aclose()


async def all_output(world, cursor):
    return [page async for page in world.talked.output(cursor)]


# How each is read, what its cursors are sealed with beside the namespace, and how many numbers they hold.
LISTINGS = {
    "events": (first_event, lambda w: ["chat"], 2),
    "attempt output": (all_output, lambda w: [w.talked.id], 4),
    "executions": (lambda w, c: w.session.executions.changes(c), lambda w: ["chat"], 3),
    "output": (
        lambda w, c: w.session.executions.read(w.execution_id, c),
        lambda w: ["chat", w.execution_id, "output"],
        3,
    ),
    "checkpoints": (lambda w, c: w.run.history(c), lambda w: [w.run.id], 2),
    "changes": (lambda w, c: changes(unwrap(app).store, w.run.id, c), lambda w: [w.run.id], 1),
    "attempts": (lambda w, c: w.inspector.page(cursor=c, limit=5), lambda w: [""] * 5, 1),
    "questions": (lambda w, c: w.inspector.question_page(cursor=c), lambda w: [""], 1),
    "journal": (lambda w, c: w.inspector.journal(w.talked.id, c), lambda w: [w.talked.id], 1),
}
listings = st.sampled_from(list(LISTINGS))
numbers = st.lists(st.integers(0, 12) | st.integers(0, 10**13), min_size=4, max_size=4)


def cursor_of(world, listing, position):
    _, scope, size = LISTINGS[listing]
    return cursors.write_cursor((listing, "default", *scope(world)), *position[:size])


def read(world, listing, cursor):
    with world.answers_or_refuses() as refusals:
        world.call(LISTINGS[listing][0](world, cursor))
    return refusals


def is_refused_as_mangled(world, listing, cursor):
    return [type(error) for error in read(world, listing, cursor) if "mangled" in str(error)] == [InvalidInput]


@pytest.mark.parametrize("listing", LISTINGS)
def test_a_listing_refuses_odd_values_and_the_cursors_of_every_other(world, listing):
    foreign = [cursor_of(world, other, [1] * 4) for other in LISTINGS if other != listing]
    for cursor in [*foreign, *ODD]:
        assert cursor is None or is_refused_as_mangled(world, listing, cursor)


@pytest.mark.parametrize("listing", LISTINGS)
def test_a_well_sealed_cursor_of_the_wrong_length_is_refused(world, listing):
    _, scope, size = LISTINGS[listing]
    for wrong in (0, size - 1, size + 1):
        cursor = cursors.write_cursor((listing, "default", *scope(world)), *[1] * wrong)
        assert is_refused_as_mangled(world, listing, cursor)


@pytest.mark.heavy
@examples(100)
@given(listings, anything)
def test_a_listing_refuses_what_is_no_cursor(world, listing, cursor):
    assume(cursor is not None)
    assert is_refused_as_mangled(world, listing, cursor)


@examples(80)
@given(listings, numbers)
def test_a_cursor_that_points_anywhere_is_answered_or_refused(world, listing, position):
    """As after a failover or a restored backup, when a client has seen more than the store holds."""
    assert not is_refused_as_mangled(world, listing, cursor_of(world, listing, position))

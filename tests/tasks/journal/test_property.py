"""Every replay of a random program sees what the first run saw. To run more, see `programs.py`."""

import asyncio

import pytest
import uvloop

from depute.tasks.engine import owner
from tests.tasks.journal.programs import faulty


@pytest.mark.parametrize(
    ("loop", "seeds"), [(None, range(120)), (uvloop.new_event_loop, range(120, 180))], ids=["stock", "uvloop"]
)
def test_every_replay_sees_what_the_first_run_saw_and_no_finished_step_runs_again(loop, seeds):
    with asyncio.Runner(loop_factory=loop) as runner:
        found, runs = runner.run(faulty(seeds))

    assert {seed: program.faults for seed, program in found.items()} == {}
    assert runs > 2.5 * len(seeds)


async def test_the_judge_finds_other_paths_once_the_order_is_turned_off(monkeypatch):
    monkeypatch.setattr(owner, "is_watchable", lambda loop: False)

    found, _ = await faulty(range(30))

    assert sum(any("saw different things" in fault for fault in one.faults) for one in found.values()) >= 5

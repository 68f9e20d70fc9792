"""Whole runs. Those on broken scripts prove that the checker can fail."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from chaos.faults import FAULTS

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]


def chaos(arguments):
    command = [sys.executable, "-m", "chaos", *arguments.split()]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    print(run.stdout, run.stderr)
    return run


def counts(line):
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)}


def test_a_short_run_under_every_fault_has_no_violation():
    run = chaos("--seed 2 --seconds 24 --faults-a-minute 35")
    *_, checked, last = run.stdout.splitlines()
    assert run.returncode == 0
    assert last.endswith(", 0 violations")
    assert min(counts(checked).values()) > 0
    # A fault is not counted if others keep its victim down.
    assert len(counts(last)) >= len(FAULTS) - 4


@pytest.mark.parametrize(
    ("broken", "load", "violation"),
    [
        ("fence", "--seconds 12 --faults pause_worker --faults-a-minute 20", "stale_write"),
        ("claim", "--seconds 3 --faults drop_replies", "consumed_twice"),
        ("accept", "--seconds 6 --faults drop_replies --faults-a-minute 30", "two_outcomes"),
    ],
)
def test_a_broken_script_fails_the_run(broken, load, violation):
    """A run is a search: a few of its faults meet the broken script at the right moment, and now and then none does."""
    for seed in range(2, 8):
        run = chaos(f"--seed {seed} --break {broken} --patience 3 {load}")
        if kept := re.search(r"are kept in (/tmp/depute-chaos-\S+)", run.stdout):
            shutil.rmtree(kept[1])
        if found := counts(run.stdout.splitlines()[-1]).get(violation):
            break
    assert found
    assert run.returncode == 1

"""Whatever state Django is in, a step that does not use it ends."""

import subprocess
import sys

import pytest

# Another thread's step runs at each module that the import of django.db loads.
HALF_IMPORTED = """
import threading
failures = []

class Pause:
    def find_spec(self, name, *rest):
        if name.startswith("django.") and "django.db" in sys.modules and threading.current_thread() is main:
            try:
                step()
            except Exception as error:
                failures.append((name, error))

main = threading.current_thread()
sys.meta_path.insert(0, Pause())
import django.db
assert not failures, failures
"""
MISCONFIGURED = """
import django.db
from django.conf import settings
settings.configure(DATABASES={"no default": {}})
step()
"""
STEP = """
import asyncio, sys
from depute.tasks.core.threads import call

def step():
    assert asyncio.run(asyncio.wait_for(call(lambda: 7), 20)) == 7
"""


@pytest.mark.parametrize("program", [HALF_IMPORTED, MISCONFIGURED], ids=["half imported", "misconfigured"])
def test_a_step_returns_its_value(program):
    ran = subprocess.run([sys.executable, "-c", STEP + program], capture_output=True, text=True, timeout=50)

    assert ran.returncode == 0, ran.stderr

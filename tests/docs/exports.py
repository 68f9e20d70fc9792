"""Checks `export` lines, given as arguments. It reads each URL as a process does, but connects to nothing."""

import os
import subprocess
import sys
from unittest.mock import patch

from depute.records.settings import load_settings
from depute.store.urls import locate
from depute.workers.celery.app import own_configuration


def check(line):
    printed = subprocess.check_output(["bash", "-ec", f"{line}; env"], env={"PATH": os.environ["PATH"]}, text=True)
    variables = dict(row.split("=", 1) for row in printed.splitlines())
    with patch.dict(os.environ, variables, clear=True):
        settings = load_settings()

    named = {name for name in variables if name.startswith("DEPUTE_")} - {"DEPUTE_TOKEN"}  # which only `serve` reads
    assert named == {f"DEPUTE_{name.upper()}" for name in settings.model_fields_set}, line
    if settings.redis_url:
        locate(settings.redis_url)
    if settings.broker_url:
        own_configuration(settings.broker_url, settings.namespace)


if __name__ == "__main__":
    for line in sys.argv[1:]:
        check(line)

import os

import pytest

from tests.support.buckets import bucket  # noqa: F401 (a fixture)
from tests.support.fleet import Fleet
from tests.support.servers import RedisServer


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("DEPUTE_", "CELERY_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DEPUTE_WORK_DIR", str(tmp_path / "work"))


@pytest.fixture
def redis():
    server = RedisServer().start()
    yield server
    server.close()


@pytest.fixture
def fleet(redis, tmp_path, monkeypatch):
    fleet = Fleet(redis, tmp_path, monkeypatch)
    yield fleet
    fleet.close()

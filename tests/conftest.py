import os

# The thread that sends wake-ups would import these, and so add loggers while pytest loops over them.
import celery.fixups.django  # noqa: F401
import kombu.transport.redis  # noqa: F401
import pytest

from tests.docs.runners import FROM_A_WHEEL, files_that_test_the_docs
from tests.support.buckets import bucket  # noqa: F401 (a fixture)
from tests.support.fleet import Fleet
from tests.support.servers import RedisServer


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """The test that runs the tests of the docs against a wheel takes their place, so that none runs twice."""
    if any(item.name == FROM_A_WHEEL for item in items):
        files = files_that_test_the_docs()
        replaced = [item for item in items if item.path in files]
        config.hook.pytest_deselected(items=replaced)
        items[:] = [item for item in items if item.path not in files]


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

from contextlib import AsyncExitStack

import pytest

from depute import Depute
from tests.cli.conftest import depute  # noqa: F401 (a fixture)


@pytest.fixture(autouse=True)
def work_dir(no_outside_settings, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPUTE_WORK_DIR", str(tmp_path / "work"))
    return tmp_path / "work"


@pytest.fixture
async def local(work_dir):
    """Makes an app with these settings, on a Redis of its own and with a worker in this process."""
    async with AsyncExitStack() as stack:

        async def start(**settings):
            app = Depute(**settings)
            await stack.enter_async_context(app.local())
            return app

        yield start


@pytest.fixture
async def app(local):
    return await local()

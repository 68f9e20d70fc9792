import os
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from depute import Depute


@pytest.fixture
def work_dir():
    return Path(os.environ["DEPUTE_WORK_DIR"])


@pytest.fixture
async def local():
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

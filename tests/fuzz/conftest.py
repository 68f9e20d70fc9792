import pytest

from tests.fuzz.world import World, app


@pytest.fixture(scope="package")
def world():
    with app.sync.local():
        world = World()
        world.call(world.fill())
        yield world
        world.client.close()

from tests.cli.conftest import depute
from tests.support.engine import engine, make_engine, shared_redis
from tests.support.rig import rig
from tests.tasks.workflows.conftest import lab

__all__ = ["depute", "engine", "lab", "make_engine", "rig", "shared_redis"]

from tests.support.engine import engine, make_engine, shared_redis  # noqa: F401

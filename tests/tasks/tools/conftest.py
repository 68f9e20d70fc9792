from tests.integrations.conftest import app, gates

__all__ = ["app", "gates"]

from tests.cli.conftest import depute
from tests.integrations.conftest import models, no_outside_services

__all__ = ["depute", "models", "no_outside_services"]

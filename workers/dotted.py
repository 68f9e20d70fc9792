"""Makes `celery -A module:app.celery` work. Celery asks the module for one attribute named "app.celery"."""

import sys
from operator import attrgetter
from typing import Any


def support_dotted_target() -> None:
    """While Celery's command line imports such a target, teaches its module that one name."""
    if "celery.bin.celery" not in sys.modules:
        return
    import click

    context = click.get_current_context(silent=True)
    module_name, _, path = str(context.params.get("app") if context else "").partition(":")
    module = sys.modules.get(module_name)
    if module is None or "." not in path or "__getattr__" in vars(module):
        return

    def lookup(name: str) -> Any:
        if name != path:
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        return attrgetter(path)(module)

    vars(module)["__getattr__"] = lookup

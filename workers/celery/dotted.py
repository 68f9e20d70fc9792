"""Makes `celery -A module:app.celery` work. Celery asks the module for one attribute named "app.celery"."""

import sys
from operator import attrgetter
from typing import Any


def celery_target() -> str:
    """What Celery's command line was given with -A, if that is what runs."""
    if "celery.bin.celery" not in sys.modules:
        return ""
    import click

    context = click.get_current_context(silent=True)
    return str(context.find_root().params.get("app") or "") if context else ""


def support_dotted_target() -> None:
    """While Celery's command line imports such a target, teaches its module that one name."""
    module_name, _, path = celery_target().partition(":")
    module = sys.modules.get(module_name)
    if module is None or "." not in path or "__getattr__" in vars(module):
        return

    def lookup(name: str) -> Any:
        if name != path:
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        return attrgetter(path)(module)

    vars(module)["__getattr__"] = lookup

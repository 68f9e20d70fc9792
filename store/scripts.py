"""Builds each script from its file, the modules that it requires, and the settings."""

import hashlib
import json
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from depute.records.names import milliseconds
from depute.records.outcomes import IMPOSED
from depute.records.settings import Settings

_REQUIRE = re.compile(r'require\("(\w+)"\)')


class Script(NamedTuple):
    name: str
    sha: str
    source: str


@cache
def _read(*path: str) -> str:
    return files("depute.store").joinpath("lua", *path).read_text(encoding="utf-8")


def _settings_module(settings: Settings) -> str:
    """The numeric settings as a Lua table. `x_seconds` becomes `x`, in milliseconds."""
    fields = [
        f"{name.removesuffix('_seconds')} = {milliseconds(value) if name.endswith('_seconds') else value}"
        for name, value in settings
        if isinstance(value, int | float)
    ]
    endings = json.dumps({cause: outcome.header() | {"error": outcome.error} for cause, outcome in IMPOSED.items()})
    return f"return {{ {', '.join(fields)}, endings = [==[{endings}]==] }}"


def build(name: str, settings: Settings) -> Script:
    """Redis has no `require`, so each module becomes a local, defined before those that use it."""
    modules: dict[str, str] = {}

    def link(source: str) -> str:
        for module in _REQUIRE.findall(source):
            if module not in modules:
                body = link(_settings_module(settings) if module == "settings" else _read("lib", f"{module}.lua"))
                modules[module] = f"local module_{module} = (function()\n{body}\nend)()"
        return _REQUIRE.sub(r"module_\1", source)

    shebang, _, main = _read(f"{name}.lua").partition("\n")
    main = link(main)
    source = "\n".join([shebang, *modules.values(), main])
    return Script(name, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source)

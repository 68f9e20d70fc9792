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
# A function at the top level of a module, or the line that requires another module.
_DEFINITION = re.compile(
    r"^function (?P<owner>\w+)\.(?P<member>\w+)\(.*?^end\n"
    r"|^local (?:function )?(?P<local>\w+)(?:\(.*?^end\n| = require\(\S+\n)",
    re.MULTILINE | re.DOTALL,
)
_FIELD = re.compile(r"^  (?P<member>\w+) = .*\n", re.MULTILINE)
_MEMBER = re.compile(r"\b(\w+)\.(?=(\w+))")
_WORD = re.compile(r"\w+")
_COMMENT = re.compile(r"^ *--.*", re.MULTILINE)


class Script(NamedTuple):
    name: str
    sha: str
    source: str


@cache
def _read(*path: str) -> str:
    return files("depute.store").joinpath("lua", *path).read_text(encoding="utf-8")


def _settings_module(settings: Settings) -> str:
    """The numeric settings as a Lua table. `x_seconds` becomes `x`, in milliseconds."""
    fields = {
        name.removesuffix("_seconds"): milliseconds(value) if name.endswith("_seconds") else value
        for name, value in settings
        if isinstance(value, int | float)
    }
    endings = json.dumps({cause: outcome.header() | {"error": outcome.error} for cause, outcome in IMPOSED.items()})
    lines = "".join(f"  {name} = {value},\n" for name, value in fields.items())
    return f"return {{\n{lines}  endings = [==[{endings}]==],\n}}"


@cache
def _pieces(module: str, source: str) -> dict[str, str]:
    """A module's text in order, by what uses each piece: `module.member`, `module:local`, or the module itself."""
    pieces: dict[str, str] = {}
    start = 0
    for match in (_FIELD if module in ("keys", "settings") else _DEFINITION).finditer(source):
        owner, member, local = (match.groupdict().get(group) for group in ("owner", "member", "local"))
        if owner in (None, module):
            pieces[f"{module} {start}"] = source[start : match.start()]
            pieces[f"{module}.{member}" if member else f"{module}:{local}"] = match[0]
            start = match.end()
    return pieces | {f"{module} {start}": source[start:]}


@cache
def _uses(module: str, text: str) -> set[str]:
    """Every piece that the text may name. A name too many only keeps a piece that is not needed."""
    text = _COMMENT.sub("", text)
    members = {f"{owner}.{member}" for owner, member in _MEMBER.findall(text)}
    return members | {f"{module}:{word}" for word in _WORD.findall(text)} | set(_REQUIRE.findall(text))


def build(name: str, settings: Settings) -> Script:
    """Redis has no `require`, so each module becomes a local, defined before those that use it.

    Redis sets all of that up anew for every run, so only what the script can reach is included.
    """
    shebang, _, main = _read(f"{name}.lua").partition("\n")
    modules: dict[str, dict[str, str]] = {}

    def load(source: str) -> None:
        for module in _REQUIRE.findall(source):
            if module not in modules:
                text = _settings_module(settings) if module == "settings" else _read("lib", f"{module}.lua")
                load(text)
                modules[module] = _pieces(module, text)

    load(main)
    pieces = {label: (module, text) for module in modules for label, text in modules[module].items()}
    reached: set[str] = set()
    frontier = list(_uses(name, main))
    while frontier:
        if (label := frontier.pop()) not in reached:
            reached.add(label)
            frontier += [own for own in modules.get(label, ()) if " " in own]
            frontier += _uses(*pieces[label]) if label in pieces else ()

    bodies = {module: [text for label, text in own.items() if label in reached] for module, own in modules.items()}
    linked = [
        f"local module_{module} = (function()\n{''.join(body)}\nend)()" for module, body in bodies.items() if body
    ]
    source = _REQUIRE.sub(r"module_\1", "\n".join([shebang, *linked, main]))
    return Script(name, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source)

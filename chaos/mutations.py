"""The copy of Depute that a run's processes import, and the ways to break it that prove the checker can fail."""

import re
import shutil
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple


class Mutation(NamedTuple):
    file: str
    pattern: str
    replacement: str


MUTATIONS = {
    "fence": Mutation(
        "lib/leases.lua", r"owner\.token == fence\.token and attempt\.generation == fence\.generation", "true"
    ),
    "claim": Mutation("lib/delivery.lua", r"function delivery\.claim\(.*\)", r"\g<0> do return end"),
    "accept": Mutation("accept.lua", r"function earlier\(.*\)", r"\g<0> do return nil end"),
}


def copy_source(target: Path, broken: str | None) -> None:
    """A sound run gets a copy too, so that an edit during it cannot give its processes different scripts."""
    for package in ("chaos", "depute"):
        shutil.copytree(str(files(package)), target / package, dirs_exist_ok=True)
    if broken:
        mutate(target / "depute/store/lua", MUTATIONS[broken])


def mutate(lua: Path, mutation: Mutation) -> None:
    path = lua / mutation.file
    text, count = re.subn(mutation.pattern, mutation.replacement, path.read_text())
    if count != 1:
        raise LookupError(f"{mutation.file} has {count} matches of {mutation.pattern}; update chaos/mutations.py")
    path.write_text(text)

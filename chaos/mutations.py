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
    "fence": [
        Mutation(
            "store/lua/lib/leases.lua",
            r"owner\.token == fence\.token and attempt\.generation == fence\.generation",
            "true",
        ),
        # An owner that is told of its loss nearly always stops before its next write, so the fence would go untried.
        Mutation(
            "tasks/core/leases.py", r"elif lease := self\.by_token", 'elif lease := news != "lost" and self.by_token'
        ),
    ],
    "claim": [Mutation("store/lua/lib/delivery.lua", r"function delivery\.claim\(.*\)", r"\g<0> do return end")],
    "accept": [Mutation("store/lua/accept.lua", r"function earlier\(.*\)", r"\g<0> do return nil end")],
}


def copy_source(target: Path, broken: str | None) -> None:
    """A sound run gets a copy too, so that an edit during it cannot give its processes different scripts."""
    for package in ("chaos", "depute"):
        shutil.copytree(str(files(package)), target / package, dirs_exist_ok=True)
    for mutation in MUTATIONS[broken] if broken else ():
        mutate(target / "depute", mutation)


def mutate(package: Path, mutation: Mutation) -> None:
    path = package / mutation.file
    text, count = re.subn(mutation.pattern, mutation.replacement, path.read_text())
    if count != 1:
        raise LookupError(f"{mutation.file} has {count} matches of {mutation.pattern}; update chaos/mutations.py")
    path.write_text(text)

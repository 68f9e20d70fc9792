"""The members of a user's value, and the paths that name them."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from depute.records.names import clip

Path = tuple[object, ...]
"""The fields, keys and indexes that lead to a member."""

SCALARS = frozenset({str, int, float, bool, type(None)})
BYTES = (bytes, bytearray, memoryview)
SEQUENCES = (list, tuple, deque)
COLLECTIONS = (*SEQUENCES, set, frozenset)


def fields_of(value: object) -> dict[str, Any] | None:
    """The fields that a model or a dataclass has, with its extra ones. None for any other value."""
    if isinstance(value, BaseModel):
        held = vars(value)
        return {name: held[name] for name in type(value).__pydantic_fields__ if name in held} | (
            value.__pydantic_extra__ or {}
        )
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if hasattr(value, one.name)}
    return None


def members_of(value: object) -> Iterable[tuple[object, Any]]:
    """Each member with its field, key or index."""
    if isinstance(value, COLLECTIONS):
        return enumerate(value)
    return (value if isinstance(value, Mapping) else fields_of(value) or {}).items()


def spell(path: Path) -> str:
    """Writes a path as pydantic's errors do. A key is named only if it is text or a number."""
    parts = [clip(str(part), 80) if isinstance(part, str | int) else "*" for part in path]
    return ".".join(parts if len(parts) <= 8 else [*parts[:4], "…", *parts[-3:]])


def at(what: str, path: Path) -> str:
    return f"{what}, at {spell(path)}" if path else what

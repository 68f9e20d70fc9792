"""Bytes in JSON, as data URLs of a media type of Depute's own.

A URL is a string, so it fits wherever a schema expects bytes, and can be a key. Text that happens to begin like
one is escaped, so that no text is ever read as bytes.
"""

import base64
import copy
import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Container, Mapping
from typing import Any

from pydantic import BaseModel

from depute.records.encoding.members import BYTES, COLLECTIONS, SCALARS, fields_of, members_of

PREFIX = "data:application/x-depute;"
_BYTES, _TEXT = f"{PREFIX}base64,", f"{PREFIX}text,"
# A quote inside a string follows a backslash, so this finds only the beginnings of strings.
_OPENING = r'(?<!\\)"'
_LOOKALIKE = re.compile(f"{_OPENING}(?={re.escape(PREFIX)})")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


def holds_bytes(value: object) -> bool:
    if type(value) in SCALARS:
        return False
    return isinstance(value, BYTES) or any(holds_bytes(key) or holds_bytes(one) for key, one in members_of(value))


def escape(text: str) -> str:
    """Marks the strings of JSON text that could be taken for bytes."""
    return _LOOKALIKE.sub(f'"{_TEXT}', text) if PREFIX in text else text


def dump_with_urls(value: object, dump: Callable[[Any], str]) -> str:
    """Dumps the value with a URL in place of any bytes that pydantic would write as UTF-8 text.

    Bytes that their type writes in a way of its own, such as base64, are left to it. To tell the two apart, all are
    first swapped for numbered tokens: those that show in the JSON are the ones that pydantic wrote as text.
    """
    stem, found = os.urandom(12).hex(), dict[int, bytes]()
    token = re.compile(rf'{_OPENING}{stem}(\d+)"')

    def with_tokens(chosen: Container[int] | None) -> str:
        numbers = itertools.count()

        def swap(data: Any) -> Any:
            found[number := next(numbers)] = data
            return f"{stem}{number}".encode() if chosen is None or number in chosen else data

        return dump(_replace_bytes(value, swap))

    text = with_tokens(None)
    if len(shown := set(map(int, token.findall(text)))) < len(found):
        text = with_tokens(shown)
    return token.sub(lambda one: f'"{_BYTES}{base64.b64encode(bytes(found[int(one[1])])).decode()}"', escape(text))


def _replace_bytes(value: Any, swap: Callable[[Any], Any]) -> Any:
    """Copies as much of the value as holds bytes, without running a validator."""
    if isinstance(value, BYTES):
        return swap(value)
    if not holds_bytes(value):
        return value
    if isinstance(value, Mapping):
        return {_replace_bytes(key, swap): _replace_bytes(member, swap) for key, member in value.items()}
    if isinstance(value, COLLECTIONS):
        members = [_replace_bytes(member, swap) for member in value]
        kind: Any = next(kind for kind in (list, tuple, deque, set, frozenset) if isinstance(value, kind))
        return getattr(value, "_make", kind)(members)
    twin = copy.copy(value)
    extra = (twin.__pydantic_extra__ if isinstance(twin, BaseModel) else None) or {}
    for name, member in (fields_of(value) or {}).items():
        if name in extra:
            extra[name] = _replace_bytes(member, swap)
        else:
            object.__setattr__(twin, name, _replace_bytes(member, swap))
    return twin


def restore(data: Any) -> Any:
    """Parsed JSON with its URLs turned back into the bytes and text that they stand for."""
    if isinstance(data, list):
        return [restore(member) for member in data]
    if isinstance(data, dict):
        return {restore(key): restore(member) for key, member in data.items()}
    if isinstance(data, str) and data.startswith(_BYTES):
        digits = data.removeprefix(_BYTES)
        return base64.b64decode(digits) if len(digits) % 4 == 0 and _BASE64.fullmatch(digits) else data
    return data.removeprefix(_TEXT) if isinstance(data, str) else data

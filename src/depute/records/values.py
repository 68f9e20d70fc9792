"""Users' values on their way to and from the store: typed by pydantic, and strictly JSON."""

import dataclasses
import hashlib
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from depute.records.errors import InvalidInput, invalid
from depute.records.settings import Settings

T = TypeVar("T")

_TOO_LARGE = 10**4000
_LEAST_MEMBER_BYTES = len("0,")


def _check(value: object, depth: int, room: float) -> float:
    """Refuses what pydantic would quietly turn into something else. Returns the room that its JSON leaves at best.

    Counting here refuses a vast value before it is copied, even one that repeats a small one or is only a range.
    """
    if isinstance(value, str):
        return room - len(value)
    if value is None:
        return room
    if isinstance(value, int):
        if abs(value) >= _TOO_LARGE:
            raise ValueError("an integer of more than 4,000 digits could not be read back; pass it as text")
        return room
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not JSON; use null or text for it")
        return room
    if isinstance(value, list | tuple | set | frozenset | deque | range):
        members: Any = value
    elif isinstance(value, Mapping):
        members = chain(value, value.values())
    elif isinstance(value, bytes | bytearray | memoryview):
        raise ValueError("bytes are not JSON; decode them, or encode them as base64")
    elif isinstance(value, Iterator):
        raise ValueError("an iterator can be read only once; make it a list")
    elif isinstance(value, BaseModel):
        members = [member for _, member in value]
    elif dataclasses.is_dataclass(value):
        members = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    else:
        return room
    if depth == 0:
        raise ValueError("it nests too deeply (max_json_depth); flatten it")
    for member in members:
        if (room := _check(member, depth - 1, room - _LEAST_MEMBER_BYTES)) < 0:
            break
    return room


def _past_limit(what: str, size: str, limit: float) -> InvalidInput:
    return InvalidInput(
        f"{what} is {size} as JSON, past the limit of {limit:,} bytes (max_value_bytes); "
        "store it elsewhere and pass a reference"
    )


class Codec(Generic[T]):
    """Turns values of one type into JSON text and back."""

    def __init__(self, annotation: Any) -> None:
        try:
            self.adapter: TypeAdapter[T] = TypeAdapter(annotation)
        except PydanticUserError:
            raise InvalidInput(
                f"{annotation!r} cannot be stored as JSON; use plain types, dataclasses or pydantic models"
            ) from None

    def validate(self, what: str, value: object, settings: Settings, limit: float = math.inf) -> T:
        try:
            if fits := _check(value, settings.max_json_depth, limit) >= 0:
                valid = self.adapter.validate_python(value, by_name=True)
                fits = valid is value or _check(valid, settings.max_json_depth, limit) >= 0
        except ValidationError as error:
            raise invalid(f"{what} does not fit its type", error) from None
        except ValueError as error:
            raise InvalidInput(f"{what}: {error}") from None
        if not fits:
            raise _past_limit(what, "too large", limit)
        return valid

    def dump(self, what: str, valid: T, limit: int | None) -> str:
        try:
            data = self.adapter.dump_json(valid, by_alias=True, round_trip=True, warnings=False)
        except (PydanticSerializationError, UnicodeError) as error:
            cause = "it holds a lone surrogate; pass valid Unicode text" if "surrogate" in str(error) else str(error)
            raise InvalidInput(f"{what} is not JSON: {cause}") from None
        if limit is not None and len(data) > limit:
            raise _past_limit(what, f"{len(data):,} bytes", limit)
        return data.decode()

    def encode(self, what: str, value: object, settings: Settings) -> str:
        limit = settings.max_value_bytes
        return self.dump(what, self.validate(what, value, settings, limit), limit)

    def decode(self, what: str, text: str) -> T:
        try:
            return self.adapter.validate_json(text, by_name=True)
        except ValidationError as error:
            raise invalid(f"{what} does not fit its type", error) from None

    def schema(self) -> dict[str, Any]:
        try:
            return self.adapter.json_schema()
        except PydanticUserError:
            return {}


@lru_cache(maxsize=1024)
def _cached_codec(annotation: Any, spelling: str) -> Codec[Any]:
    return Codec(annotation)


def codec_for(annotation: Any) -> Codec[Any]:
    try:
        hash(annotation)
    except TypeError:
        return Codec(annotation)
    # `int | str` equals `str | int`, yet they validate differently.
    return _cached_codec(annotation, repr(annotation))


ANY: Codec[Any] = Codec(Any)


def _given(model: BaseModel) -> dict[str, Any]:
    """Without its defaults, which may come from a factory or be new since a deploy, unless filled in place."""
    fields = {name: _given(member) if isinstance(member, BaseModel) else member for name, member in model}
    return {
        name: member
        for name, member in fields.items()
        if name in model.model_fields_set or (isinstance(member, list | dict | set) and member)
    }


def _canonical(value: Any) -> Any:
    if isinstance(value, BaseModel):
        value = _given(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {"members": {str(to_jsonable_python(key)): _canonical(item) for key, item in value.items()}}
    if isinstance(value, set | frozenset):
        return sorted((_canonical(item) for item in value), key=partial(json.dumps, sort_keys=True))
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return to_jsonable_python(value, fallback=str)


def fingerprint(value: Any) -> str:
    """A short digest that is the same in every process, whatever the order of keys and sets."""
    return hashlib.sha256(json.dumps(_canonical(value), sort_keys=True).encode()).hexdigest()[:32]


def check_schema(what: str, text: str, schema: Mapping[str, Any]) -> None:
    """Validates JSON text where its Python type is not at hand."""
    # Imported here: it is slow to load, and most processes never need it.
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    validator = Draft202012Validator(schema, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER)
    if problem := best_match(validator.iter_errors(json.loads(text))):
        place = "".join(f"{part}: " for part in problem.absolute_path)
        message = problem.message if len(problem.message) < 200 else f"...{problem.message[-200:]}"
        raise InvalidInput(f"{what} does not fit its type: {place}{message}")

from functools import partial
from typing import Any, Literal

import pytest

from depute import InvalidInput
from depute.cli import inputs
from depute.records.settings import Settings
from depute.records.values import Codec

read_text = partial(inputs.read_text, settings=Settings())
read_value = partial(inputs.read_value, settings=Settings())


@pytest.mark.parametrize(
    ("argument", "kind", "value"),
    [
        ("123", str, "123"),
        ("123", int, 123),
        ("123", Any, 123),
        ("123", int | str, 123),
        ("123", str | None, "123"),
        ("null", str | None, None),
        ("null", str, "null"),
        ("1", Literal["1", "2"], "1"),
        ('{"a": 1}', str, '{"a": 1}'),
        ('{"a": 1}', dict, {"a": 1}),
        ("[urgent] fix it", str, "[urgent] fix it"),
        ('"-"', str, "-"),
        ("@@ada", str, "@ada"),
        ("NaN", Any, "NaN"),
        ("", str, ""),
        ("123456789012345678901234567890", Any, 123456789012345678901234567890),
    ],
)
def test_the_type_decides_between_text_and_json(argument, kind, value):
    assert read_value(argument, Codec(kind).schema()) == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "text").write_text("café\nau lait\n", encoding, newline=newline)
    (tmp_path / "json").write_text('{\n"a": "é"\n}\n', encoding, newline=newline)

    assert read_text(f"@{tmp_path}/text") == "café\nau lait"
    assert read_value(f"@{tmp_path}/json", {}) == {"a": "é"}


@pytest.mark.parametrize("kind", [dict, Any])
def test_broken_json_is_not_taken_for_text(kind):
    with pytest.raises(InvalidInput, match=r"not valid JSON.*line 1 column 2"):
        read_value("{a: 1}", Codec(kind).schema())


def test_text_is_refused_as_json_where_only_an_object_will_do():
    with pytest.raises(InvalidInput, match="not valid JSON"):
        read_value('// exported\n{"a": 1}', Codec(dict | None).schema())


def test_a_file_that_is_missing_or_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "old").write_bytes("café au lait".encode("cp1252"))

    with pytest.raises(InvalidInput, match="save it as UTF-8"):
        read_text(f"@{tmp_path}/old")
    with pytest.raises(InvalidInput, match="No such file"):
        read_text(f"@{tmp_path}/none")

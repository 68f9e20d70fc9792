"""Any arguments and any file end in an answer, or in one line that says what is wrong and no write."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from unittest import mock

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from depute import cli
from tests.fuzz.world import ODD_TEXTS, app, examples
from tests.support.generated import json_values, texts

pytestmark = pytest.mark.heavy

# The others run until stopped, or reach for more than the store.
COMMANDS = ["delegate", "start", "restore", "history", "graph", "show", "logs", "ps", "executions", "workers", "steer"]
ENDLESS = {"--wait", "--max-wait", "--watch", "--follow"}
WORDS = [
    *(text for text in ODD_TEXTS if text not in ("\0", "\ud800")),  # which no shell can pass
    *("0", "1", "1e400", "inf", "9" * 30, "9" * 5000, "@", "@@", "@.", "@missing", "run_", "att_", "[/b]", "{", "[1"),
    *('{"title": 1}', '{"title": "a"}', '"\\ud800"', "[" * 300 + "]" * 300, "[1e999]", "[" + "9" * 5000 + "]"),
    *("echo", "shout", "notes", "chat", "open", "at_saved"),
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@cache
def root():
    return typer.main.get_command(cli.build())


def depute(world, *arguments):
    """Returns what it printed, or None if it refused."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True) for _ in range(2))
    before = world.writes()
    with (
        mock.patch.object(sys, "argv", ["depute", "-A", "tests.fuzz.world:app", *arguments]),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(cli, "build", return_value=root()),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        cli.main()
    printed, said = out.buffer.getvalue().decode(), err.buffer.getvalue().decode()
    assert "\x1b" not in printed + said
    if not stopped.value.code:
        return printed
    assert (stopped.value.code in (2, 3, 4), printed, said.count("\n"), world.writes()) == (True, "", 1, before), said
    return None


def stored_input(world, command, name, argument):
    if printed := depute(world, command, name, argument):
        made = printed.strip()
        if command == "start":
            return world.call(app.workflow_run(made).checkpoint()).state
        return world.call(world.inspector.input(made))
    pytest.fail(f"{argument} was refused")


@examples(150)
@given(st.data())
def test_any_arguments_are_answered_or_refused(world, data):
    name = data.draw(st.sampled_from(COMMANDS))
    words = st.sampled_from(WORDS) | texts.filter(lambda text: "\0" not in text and not text.startswith(("-", "@")))
    first = {"delegate": "echo", "start": "notes", "logs": world.talked.id, "steer": world.asking.id}.get(name)
    options, positional = [], []
    for parameter in root().commands[name].params:
        if parameter.param_type_name == "argument":
            likely = words if positional else st.just(first or world.run.id)
            positional.append(data.draw(st.sampled_from([likely, likely, words]).flatmap(lambda chosen: chosen)))
        elif parameter.opts[0] not in ENDLESS and data.draw(st.integers(0, 3)) == 3:
            options += [parameter.opts[0]] if parameter.is_flag else [parameter.opts[0], data.draw(words)]
    depute(world, name, *options, "--", *positional)


@examples(40)
@given(json_values, texts, st.sampled_from(ENCODINGS), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\n"]))
def test_a_json_file_gives_its_value_however_it_was_saved(
    world, tmp_path_factory, value, title, encoding, newline, end
):
    path = tmp_path_factory.getbasetemp() / "input.json"
    for command, name, content in (("delegate", "echo", value), ("start", "notes", {"title": title, "lines": [1]})):
        path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + end, encoding, newline=newline)
        assert json.dumps(stored_input(world, command, name, f"@{path}")) == json.dumps(content)


@examples(40)
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters='\0\r\n"\ufeff'), min_size=1), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_text_on_standard_input_is_the_same_however_it_was_saved(world, tmp_path_factory, lines, encoding, newline):
    path = tmp_path_factory.getbasetemp() / "input.txt"
    path.write_text("\n".join(lines) + "\n", encoding, newline=newline)
    with path.open() as stdin, mock.patch.object(sys, "stdin", stdin):
        assert stored_input(world, "delegate", "shout", "-") == "\n".join(lines)


@examples(60)
@given(st.sampled_from([b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b"{", b'"']), st.binary(max_size=12))
def test_any_bytes_in_a_file_are_read_or_refused(world, tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "input.bin"
    path.write_bytes(start + rest)
    depute(world, "delegate", "echo", f"@{path}")
    depute(world, "start", "notes", f"@{path}")

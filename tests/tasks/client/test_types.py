import inspect
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import depute

WRAPPED = [name.removeprefix("Sync") for name in depute.__all__ if name.startswith("Sync")]


def shapes(function):
    """Of each overload, or else of the function: its parameters' names, kinds and defaults."""
    return [
        [(one.name, one.kind, one.default) for one in inspect.signature(variant).parameters.values()]
        for variant in typing.get_overloads(function) or [function]
    ]


def is_async(member):
    return inspect.iscoroutinefunction(member) or "Async" in str(getattr(member, "__annotations__", {}).get("return"))


@pytest.mark.parametrize("name", WRAPPED)
def test_every_async_member_has_a_blocking_form_with_the_same_parameters(name):
    original, wrapper = getattr(depute, name), getattr(depute, f"Sync{name}")
    members = {name: member for name, member in inspect.getmembers(original) if not name.startswith("_")}
    # Declarations need no blocking form: they do no I/O, and stay on the app.
    wanted = {key: member for key, member in members.items() if name != "Depute" or is_async(member)}
    wanted.pop("lifespan", None)

    assert wanted
    assert wanted.keys() - {*dir(wrapper), *wrapper.__init__.__code__.co_names} == set()
    for key, member in wanted.items():
        if inspect.isfunction(member) and hasattr(wrapper, key):  # or else the wrapper holds the very method
            assert shapes(getattr(wrapper, key)) == shapes(member), key
            assert not inspect.iscoroutinefunction(getattr(wrapper, key)), key


def test_every_exported_class_with_an_async_member_has_a_sync_wrapper():
    classes = {name: getattr(depute, name) for name in depute.__all__ if inspect.isclass(getattr(depute, name))}
    with_async = {name for name, kind in classes.items() if inspect.getmembers(kind, inspect.iscoroutinefunction)}

    assert "Session" in with_async
    assert with_async - {*WRAPPED, "Delegator"} == set()


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_strict_mypy_infers_precise_types_for_async_and_blocking_user_code(tmp_path):
    """Outside the checkout, so that mypy finds Depute only through its editable install."""
    shutil.copy(Path(__file__).with_name("sample.py"), tmp_path)

    argv = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "sample.py"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr

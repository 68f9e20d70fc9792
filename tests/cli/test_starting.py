import signal
import subprocess
import sys

import pytest

from tests.cli.leftovers import descendants, until_gone
from tests.support.waiting import until

APP = "tests.apps.cli:app"


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "depute", "--help"], capture_output=True, text=True
    )

    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "delegate" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"pydantic", "redis", "celery", "kombu"}


@pytest.mark.parametrize("arguments", [["--help"], ["delegate", "--help"]])
async def test_help_shows_no_value_beside_a_flag(depute, arguments):
    shown = (await depute(*arguments)).out

    assert "--help" in shown
    assert "bool" not in shown.lower()


async def test_version_names_the_release(depute):
    assert (await depute("--version")).out.startswith("depute 0.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-A", "nowhere:app", "worker"], "there is no module 'nowhere'"),
        (["-A", "agents.py", "worker"], "such as agents:app"),
        (["-A", "tests.apps.cli:ap", "worker"], "write -A tests.apps.cli:app"),
        (["-A", "json:app", "worker"], "needs an `app = Depute()`"),
        (["-A", "unfinished:app", "worker"], "No module named 'absent' ("),
        (["worker", "-A", APP], "-A goes before the command"),
        (["worker"], "needs your app"),
        (["-A", APP, "worker", "-c", "0"], "--concurrency"),
        (["wroker"], "Did you mean"),
    ],
)
async def test_a_mistake_at_the_start_gets_one_line(depute, tmp_path, monkeypatch, arguments, cause):
    (tmp_path / "unfinished.py").write_text("import absent\n")
    monkeypatch.chdir(tmp_path)

    done = await depute(*arguments)

    assert done.refused(2, cause), done


@pytest.mark.parametrize("command", ["worker", "beat", "dev", "ps"])
@pytest.mark.parametrize(
    ("url", "code", "cause"),
    [
        ("unix://:hunter2@{folder}/none.sock", 5, "cannot use Redis"),
        ("redis://:hunter2@localhost:port", 2, "no valid Redis URL"),
        ("localhost:6379", 2, "must start with redis://"),
    ],
)
async def test_a_redis_that_cannot_be_used_is_named_at_once(depute, tmp_path, monkeypatch, command, url, code, cause):
    (tmp_path / "unreached.py").write_text("from depute import Depute\napp = Depute()\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "unreached", raising=False)
    monkeypatch.setenv("DEPUTE_APP", "unreached")
    monkeypatch.setenv("DEPUTE_REDIS_URL", url.format(folder=tmp_path))

    done = await depute(command)

    assert done.refused(code, cause), done
    assert "hunter2" not in done.err


@pytest.mark.heavy
async def test_dev_serves_its_folder_keeps_its_data_and_leaves_nothing_running(fleet, depute, monkeypatch):
    monkeypatch.chdir(fleet.folder)

    async def is_all_well():
        assert dev.poll() is None, dev.log.read_text()
        return {finding["level"] for finding in (await depute("doctor", "--json")).json["findings"]} == {"ok"}

    assert (await depute("ps")).refused(5, "start one with `depute dev`")
    dev = fleet.spawn("-m", "depute", "-A", APP, "dev")
    await until(is_all_well)
    attempt_id = (await depute("delegate", "shout", "kept", "--wait", "--json")).json["record"]["attempt_id"]
    assert (await depute("dev")).refused(5, "already runs")
    children = descendants(dev)
    dev.send_signal(signal.SIGINT)
    assert await fleet.until_exited(dev) == 0
    await until_gone(children)

    dev = fleet.spawn("-m", "depute", "dev")
    await until(lambda: "no worker runs" in dev.log.read_text())
    assert (await depute("show", attempt_id, "--json")).json["result"] == "KEPT"
    children = descendants(dev)
    dev.kill()
    await until_gone(children)

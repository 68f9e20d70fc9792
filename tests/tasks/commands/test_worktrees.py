import os
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel

from depute import AttemptFailed, Depute, InvalidInput, Worktree, testing
from depute.tasks.core.unwrapping import unwrap
from tests.apps.commands import GIT
from tests.support.waiting import until, until_record
from tests.tasks.commands.repositories import git


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path / "a repo"
    folder.mkdir()
    git(folder, "init")
    for version in ("old", "new"):
        (folder / "file").write_text(version)
        git(folder, "add", ".")
        git(folder, "commit", "-m", version)
    return folder


async def append(ctx, text: str) -> str:
    file = ctx.workspace / "file"
    await ctx.step("edit", lambda: file.write_text(f"{file.read_text()} {text}"))
    await ctx.exec([*GIT, "commit", "-am", text])
    return file.read_text()


async def test_agents_that_start_at_once_each_get_a_worktree_and_a_branch(app, repo, tmp_path, monkeypatch):
    # Git fails only now and then when two add a worktree at once. In this wrapper it always does.
    (tmp_path / "git").write_text(f"""#!/bin/sh
if [ "$3" = worktree ]; then mkdir "$0.busy" || exit; trap 'rmdir "$0.busy"' EXIT; sleep 0.02; fi
"{shutil.which("git")}" "$@"
""")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    names = [str(number) for number in range(16)]

    attempts = await app.session("s").delegate_many(app.subagent()(append), names, worktree=Worktree(repo, "HEAD~"))

    for name, attempt in zip(names, attempts, strict=True):
        assert await attempt.result(60) == f"old {name}"
        record = await attempt.record()
        assert record.isolation == "worktree"
        assert git(repo, "rev-parse", record.workspace.branch) == record.workspace.commit
        assert git(repo, "show", f"{record.workspace.branch}:file") == f"old {name}"
    assert ((repo / "file").read_text(), git(repo, "status", "--porcelain")) == ("new", "")


async def test_a_child_shares_its_parents_worktree_unless_it_is_isolated_itself(app, repo, monkeypatch):
    shared, isolated = app.subagent(name="shared")(append), app.subagent(name="isolated", isolation="worktree")(append)
    monkeypatch.chdir(repo)

    @app.subagent(isolation="worktree")
    async def parent(ctx) -> list[str]:
        outputs = [await (await ctx.delegate(child, child.name)).result() for child in (shared, isolated)]
        return [*outputs, (ctx.workspace / "file").read_text()]

    attempt = await app.session("s").delegate(parent)

    assert await attempt.result(60) == ["new shared", "new shared isolated", "new shared"]
    assert (repo / "file").read_text() == "new"


async def test_an_agent_keeps_its_worktree_until_expiry_and_its_commits_for_good(local, repo, tmp_path):
    app = await local(retention_seconds=100, sweep_seconds=0.05)
    session, editor = app.session("s"), app.subagent()(append)
    first = await session.delegate(editor, "one", agent_id="a", worktree=Worktree(repo))
    await first.result(60)
    unwrap(app).store.clock_shift = 60_000
    second = await session.delegate(editor, "two", agent_id="a")
    assert await second.result(60) == "new one two"
    workspace = (await second.record()).workspace
    git(workspace.path, "checkout", "--detach")
    git(workspace.path, "commit", "--allow-empty", "-m", "adrift")

    unwrap(app).store.clock_shift = 120_000
    await until_record(first, retention_status="expired")
    store = unwrap(app).store
    assert await store.visit_work_dir(work_dir=workspace.host, process=store.process_id, removed=None) is None
    assert Path(workspace.path).exists()
    unwrap(app).store.clock_shift = 180_000
    await until(lambda: workspace.path not in git(repo, "worktree", "list"), "the worktree's removal")

    assert not Path(workspace.path).exists()
    assert git(repo, "log", "-1", "--format=%s", f"{workspace.branch}-detached") == "adrift"
    assert await (await session.delegate(editor, "three", agent_id="a")).result(60) == "new one two three"
    git(tmp_path, "init", "other")
    with pytest.raises(AttemptFailed, match="another repository"):
        await (await session.delegate(editor, "x", agent_id="a", worktree=Worktree(tmp_path / "other"))).result(60)


async def test_a_resumed_workflow_keeps_its_worktree_and_runs_only_the_failed_command_again(app, repo):
    class State(BaseModel):
        text: str = ""

    flow = app.workflow("flow", State)

    @flow.node()
    def edit(ctx, state):
        ctx.exec(["sh", "-c", "printf ' edited' >> file"])
        return {"text": ctx.exec(["cat", "file", "missing"]).output}

    run = await app.session("s").start(flow, worktree=Worktree(repo))
    with pytest.raises(AttemptFailed, match="CommandFailed"):
        await run.result(60)
    workspace = (await app.attempt((await run.status()).attempt_id).record()).workspace
    Path(workspace.path, "missing").write_text(" mended")

    resumed = await run.resume()

    assert (await run.result(60)).text == "new edited mended"
    assert (await resumed.record()).workspace == workspace

    restored = await (await app.session("s").restore(flow, run, position="entrypoint")).resume()
    with pytest.raises(AttemptFailed, match="CommandFailed"):  # nobody has mended this one
        await restored.result(60)
    assert Path((await restored.record()).workspace.path, "file").read_text() == "new edited"


async def test_a_trial_run_is_replayed_in_its_worktree(repo, monkeypatch):
    monkeypatch.chdir(repo)

    assert await testing.run(Depute().subagent(isolation="worktree")(append), "edited") == "new edited"


async def test_a_folder_that_is_no_repository_or_an_unknown_ref_fails_clearly(app, repo, tmp_path, work_dir):
    editor = app.subagent()(append)

    for worktree, message in [
        (Worktree(tmp_path), "is no git repository"),
        (Worktree(tmp_path / "gone"), "is no git repository"),
        (Worktree(repo, "nowhere"), "'nowhere' is no commit"),
        (Worktree(repo, "--help"), "'--help' is no commit"),
    ]:
        with pytest.raises(AttemptFailed, match=message):
            await (await app.session("s").delegate(editor, "x", worktree=worktree)).result(60)

    assert not work_dir.exists()
    for bad in ("", "a\0", None):
        with pytest.raises(InvalidInput):
            Worktree(bad)


@pytest.mark.heavy
async def test_an_attempt_resumes_only_where_its_worktree_is_and_fails_if_that_is_gone(fleet, repo, tmp_path):
    module = fleet.load("commands")
    first = await fleet.worker()
    kept, lost = [await module.app.session(name).delegate("editor", name, worktree=Worktree(repo)) for name in "ab"]
    for name in "ab":
        await fleet.until_marked(name)
    await fleet.worker(DEPUTE_WORK_DIR=str(tmp_path / "elsewhere"))

    first.kill()
    for attempt in (kept, lost):
        await until_record(attempt, execution_status="waiting", waiting_reason="machine")
    shutil.rmtree((await lost.record()).workspace.path)
    await (await module.app.session("c").delegate(module.printer, "the other worker takes newer work")).result(60)
    assert (await kept.record()).generation == 1
    fleet.open_gate("a")
    second = await fleet.worker()

    assert await kept.result(60) == "draft\n"
    assert await fleet.until_marked("a", times=2) == second.pid
    with pytest.raises(AttemptFailed, match=r"its worktree .* is gone"):
        await lost.result(60)


@pytest.mark.heavy
async def test_an_attempt_whose_work_dir_has_gone_with_its_worker_fails_after_a_wait(fleet, repo, work_dir):
    module = fleet.load("commands", worktree_wait_seconds=1)
    first = await fleet.worker()
    attempt = await module.app.session("s").delegate("editor", "a", worktree=Worktree(repo))
    await fleet.until_marked("a")

    first.kill()
    shutil.rmtree(work_dir)
    await fleet.worker()

    with pytest.raises(AttemptFailed, match=r"its worktree .* is gone"):
        await attempt.result(60)

import asyncio
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import BaseModel

from depute import AttemptFailed, Conflict, Denied, InvalidInput, LimitExceeded, StepFailed, Worktree, testing
from depute.cli.diagnosis import check_remotes
from depute.records.traits import Traits
from depute.tasks.commands import git as plumbing
from depute.tasks.commands.files import Files
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector
from tests.support.waiting import until, until_record
from tests.tasks.commands.repositories import git, make_repo, refs, sh


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "a repo", {"notes": "", "pkg/api/a.py": "a\n", ".gitignore": "*.log\n"})


@pytest.fixture
def clone(repo, tmp_path):
    git(tmp_path, "clone", "--bare", repo, "remote.git")
    git(tmp_path, "clone", "--no-local", "remote.git", "clone")
    return tmp_path / "clone"


def run(folder, script):
    return subprocess.run(sh(script), cwd=folder, check=True, capture_output=True, text=True, errors="replace").stdout


def append(ctx, text):
    with (ctx.workspace / "notes").open("a") as notes:
        notes.write(f"{text} ")


def notes(ctx):
    return (ctx.workspace / "notes").read_text()


LOOK = """git status --porcelain=2 --branch; git ls-files --stage; git rev-parse work; git status | head -4
find . -name .git -prune -o ! -name 'build.log' -print | sort
find . -name .git -prune -o -type f ! -name 'build.log' -exec cksum {} + | sort"""
CONFLICT = "git checkout -qb other; echo a > notes; git commit -qam a; git checkout -q work; echo b > notes"
STATES = {
    "edits": "echo one >> notes; git add notes; echo two >> notes; rm pkg/api/a.py; ln -s notes link; chmod +x notes",
    "new files": r"""mkdir -p 'a [b]/c' empty; printf '\0\377' > "$(printf 'new\nline')"
        echo x > kept.log; git add -f kept.log""",
    "files to be added": "echo x > ':(top)*'; echo x > to.log; git --literal-pathspecs add -fN ':(top)*' to.log",
    "a merge": f"{CONFLICT}; git commit -qam b; git merge other || true",
    "a rebase": f"{CONFLICT}; git commit -qam b; git rebase other || true",
    "another branch": "git checkout -qb mine; git commit -q --allow-empty -m mine; git init -q inner",
}
DAMAGE = """git rebase --abort || git merge --abort || true
echo half >> notes; mkdir -p made/deep; echo x > made/.gitignore; echo x > made/deep/x; rm -rf pkg empty .gitignore
[ ! -d 'a [b]' ] || echo x > 'a [b]/c/half'
git add notes; git commit -qm half; git checkout -q --detach; git init -q cloned; git branch -f work"""


@pytest.mark.parametrize("state", STATES)
def test_a_snapshot_changes_nothing_and_brings_back_files_index_branch_and_conflicts(repo, tmp_path, state):
    path, start = tmp_path / "tree", git(repo, "rev-parse", "HEAD")
    plumbing.add_worktree(str(repo / ".git"), str(path), "work", start)
    git_dir = plumbing.git_dir_of(path)
    files = Files(path, git_dir, "work", tmp_path / "index")
    run(path, f"{STATES[state]}; echo ignored > build.log")
    before = run(path, LOOK)
    theirs = [(git_dir / name).read_bytes() for name in ("index", "HEAD")], git(repo, "show-ref", "--heads")

    snapshot = files.commit(taken := files.read(), start, "refs/depute/snapshots/x/1")

    assert ([(git_dir / name).read_bytes() for name in ("index", "HEAD")], git(repo, "show-ref", "--heads")) == theirs
    assert "build.log" not in git(repo, "ls-tree", "-r", snapshot)
    run(path, DAMAGE)
    files.restore(snapshot)
    assert run(path, LOOK) == before
    assert (files.read(), (path / "build.log").read_text()) == (taken, "ignored\n")


def test_a_snapshot_has_new_files_outside_a_sparse_checkout(repo, tmp_path):
    path, start = tmp_path / "tree", git(repo, "rev-parse", "HEAD")
    plumbing.add_worktree(str(repo / ".git"), str(path), "work", start)
    files = Files(path, plumbing.git_dir_of(path), "work", tmp_path / "index")
    run(path, "git sparse-checkout init --cone; mkdir new; echo x > new/file")
    before = run(path, LOOK)

    snapshot = files.commit(files.read(), start, "refs/depute/snapshots/x/1")

    assert git(repo, "diff", "--name-status", start, snapshot) == "A\tnew/file"
    run(path, "echo half >> notes; rm -r new")
    files.restore(snapshot)
    assert run(path, LOOK) == before


def test_a_snapshot_leaves_out_what_has_become_ignored_and_spares_a_branch_that_moved_on(repo, tmp_path):
    path, start = tmp_path / "tree", git(repo, "rev-parse", "HEAD")
    plumbing.add_worktree(str(repo / ".git"), str(path), "work", start)
    files = Files(path, plumbing.git_dir_of(path), "work", tmp_path / "index")
    run(path, "git checkout -qb release; echo secret > .env")
    assert ".env" in git(repo, "ls-tree", files.read().files)

    run(path, "echo .env >> .gitignore")
    snapshot = files.commit(files.read(), start, "refs/depute/snapshots/x/1")
    assert ".env" not in git(repo, "ls-tree", snapshot)

    run(path, "git checkout -q work")
    run(repo, "git checkout -q release; git commit -q --allow-empty -m theirs")
    files.restore(snapshot)
    assert (git(repo, "log", "-1", "--format=%s", "release"), git(path, "rev-parse", "HEAD")) == ("theirs", start)


async def test_retries_start_from_the_files_of_the_last_step_that_they_keep(app, repo):
    failures = [True]

    @app.subagent()
    async def edit(ctx) -> str:
        await ctx.step("one", append, ctx, "one")
        await ctx.exec(sh("printf 'two ' >> notes; git commit -qam two"))

        async def three():
            await asyncio.to_thread(run, ctx.workspace, "printf 'three ' >> notes; git commit -qam three")
            assert not (failures and failures.pop())

        await ctx.step("three", three)
        return notes(ctx) + git(ctx.workspace, "rev-list", "--count", "HEAD")

    attempt = await app.session("s").delegate(edit, worktree=Worktree(repo, snapshots=True))
    with pytest.raises(AttemptFailed):
        await attempt.result(60)

    for from_step in (None, "three", "one"):
        attempt = await attempt.retry(from_step=from_step)
        assert await attempt.result(60) == "one two three 3"
    assert (await testing.replay(app, await attempt.export())).stopped_at is None
    assert (git(repo, "status", "--porcelain"), git(repo, "rev-list", "--count", "HEAD")) == ("", "1")


@pytest.mark.parametrize("how", ["command", "step", "in a failed step", "in a kept step", "beside an edit"])
async def test_a_retry_undoes_a_failed_call_that_the_function_had_gone_on_past(app, repo, how):
    failures, is_edited, has_failed = [True], asyncio.Event(), asyncio.Event()

    @app.subagent()
    async def edit(ctx) -> str:
        async def command():
            await ctx.exec(sh("printf 'one ' >> notes; exit 1"), check=how == "in a failed step")

        async def fail():
            if how == "beside an edit":
                await is_edited.wait()
            else:
                append(ctx, "one")
            raise ValueError

        async def beside():
            append(ctx, "one")
            is_edited.set()
            await has_failed.wait()

        async def first():
            with suppress(StepFailed):
                await (command() if how == "command" else ctx.step("one", command if how.startswith("in") else fail))
            has_failed.set()

        await asyncio.gather(first(), *([ctx.step("beside", beside)] if how == "beside an edit" else []))
        await ctx.step("report", notes, ctx)
        assert not (failures and failures.pop())
        return notes(ctx)

    attempt = await app.session("s").delegate(edit, worktree=Worktree(repo, snapshots=True))
    with pytest.raises(AttemptFailed, match="AssertionError"):
        await attempt.result(60)

    assert await (await attempt.retry()).result(60) == "one "


async def test_a_replay_keeps_the_edits_of_a_child_that_shares_the_worktree(local, repo):
    app = await local(unload_seconds=0)

    @app.subagent()
    async def child(ctx) -> None:
        await ctx.step("edit", append, ctx, "child")
        await ctx.ask("Go on?")

    @app.subagent()
    async def parent(ctx) -> str:
        await ctx.step("before", append, ctx, "before")
        await (await ctx.delegate(child)).result()
        await ctx.step("after", append, ctx, "after")
        return notes(ctx)

    session = app.session("s")
    attempt = await session.delegate(parent, worktree=Worktree(repo, snapshots=True))
    [question] = await until(session.questions)
    await until_record(attempt, waiting_reason="children", owner_lease=None)
    await session.answer(question.id, True)
    assert await attempt.result(60) == "before child after "

    attempt = await attempt.retry(from_step="after")
    assert await attempt.result(60) == "before child after "
    attempt = await attempt.retry(from_step="before")
    await session.answer((await until(session.questions))[0].id, True)
    assert await attempt.result(60) == "before child after "


async def test_a_workflow_resumes_from_the_files_of_its_last_wave(app, repo):
    class State(BaseModel):
        text: str = ""

    flow, failures = app.workflow("flow", State), [True]

    @flow.node()
    def first(ctx, state):
        append(ctx, "first")

    @flow.node(after=first)
    def second(ctx, state):
        append(ctx, "second")
        assert not (failures and failures.pop())
        return {"text": notes(ctx)}

    @flow.node(after=second, always=True)
    def tidy(ctx, state):
        pass

    started = await app.session("s").start(flow, worktree=Worktree(repo, snapshots=True))
    with pytest.raises(AttemptFailed):
        await started.result(60)

    await started.resume()

    assert (await started.result(60)).text == "first second "


async def test_a_new_iteration_and_an_agents_next_attempt_go_on_from_the_files_as_they_were_left(app, repo):
    @app.subagent()
    async def loop(ctx, left: int) -> str:
        await ctx.step("edit", append, ctx, left)
        return await ctx.continue_as_new(left - 1) if left else notes(ctx)

    session = app.session("s")
    first = await session.delegate(loop, 1, agent_id="a", worktree=Worktree(repo, snapshots=True))
    assert await first.result(60) == "1 0 "
    run((await first.record()).workspace.path, "printf 'person ' >> notes")

    assert await (await session.delegate(loop, 0, agent_id="a")).result(60) == "1 0 person 0 "


async def test_work_waits_while_the_remote_is_down_and_journals_nothing_that_it_lacks(app, clone, tmp_path):
    remote, away = tmp_path / "remote.git", tmp_path / "away"

    @app.subagent()
    async def edit(ctx) -> str:
        await ctx.exec(["sh", "-c", 'printf "edit " >> notes; mv "$0" "$1"', remote, away], key="edit")
        return notes(ctx)

    attempt = await app.session("s").delegate(edit, worktree=Worktree(clone, remote="origin"))

    record = await until_record(attempt, waiting_reason="remote")
    assert "git push origin" in record.waiting_detail
    journal = (await attempt.export())["journal"]
    assert not [identity for identity in journal if "edit" in identity and not identity.endswith("/#begun")]
    [finding] = await check_remotes(Inspector(unwrap(app)))
    assert finding.level == "failure" and attempt.id in finding.text and "git push origin" in finding.text
    away.rename(remote)
    assert await attempt.result(60) == "edit "
    [ref] = refs(remote, "refs/depute/snapshots")
    assert git(remote, "show", f"{ref}:notes") == "edit"


async def test_a_session_finds_the_branch_in_its_own_clone_when_it_reads_the_result(app, clone, tmp_path, monkeypatch):
    git(tmp_path, "clone", "--no-local", "remote.git", "mine")
    monkeypatch.chdir(tmp_path / "mine")
    commit = app.command("commit", sh("echo fix > notes; git commit -qam fix"))

    attempt = await app.session("s").delegate(commit, worktree=Worktree(clone, remote="origin"))
    await attempt.result(60)

    assert git(tmp_path / "mine", "show", f"{(await attempt.record()).workspace.branch}:notes") == "fix"


@pytest.mark.parametrize("change", ["commit", "amend", "amend and leave"])
async def test_reading_a_result_again_spares_what_a_person_did_on_its_branch(app, clone, tmp_path, monkeypatch, change):
    git(tmp_path, "clone", "--no-local", "remote.git", mine := tmp_path / "mine")
    monkeypatch.chdir(mine)
    session, commit = app.session("s"), app.command("commit", sh("echo fix >> notes; git commit -qam fix"))
    attempt = await session.delegate(commit, agent_id="a", worktree=Worktree(clone, remote="origin"))
    await attempt.result(60)
    git(mine, "checkout", branch := (await attempt.record()).workspace.branch)
    git(mine, "commit", "--allow-empty" if change == "commit" else "--amend", "-m", "mine")
    if change == "amend and leave":
        git(mine, "checkout", "main")

    await attempt.result(60)
    await (await session.delegate(commit, agent_id="a")).result(60)

    assert (git(mine, "log", "-1", "--format=%s", branch), git(mine, "status", "--porcelain")) == ("mine", "")


async def test_a_worktree_of_another_clone_begins_at_an_attempts_branch(app, clone, tmp_path):
    git(tmp_path, "clone", "--no-local", "remote.git", "other")
    session, commit = app.session("s"), app.command("commit", sh("echo fix > notes; git commit -qam fix"))
    attempt = await session.delegate(commit, worktree=Worktree(clone, remote="origin"))
    await attempt.result(60)

    worktree = Worktree(tmp_path / "other", (await attempt.record()).workspace.branch, remote="origin")
    review = await session.delegate(app.command("review", ["cat", "notes"]), worktree=worktree)

    assert await review.result(60) == "fix\n"


async def test_a_branch_with_no_commits_goes_with_its_worktree_and_refs_go_once_the_remote_is_back(
    local, clone, tmp_path, caplog
):
    app, remote = await local(retention_seconds=100, sweep_seconds=0.05), tmp_path / "remote.git"
    session, touch = app.session("s"), app.command("touch", ["touch", "new"])
    await (await session.delegate(touch, agent_id="a", worktree=Worktree(clone, remote="origin"))).result(60)
    assert len(refs(remote)) == 2 and len(refs(clone, "refs/heads")) == 2
    remote.rename(tmp_path / "away")

    unwrap(app).store.clock_shift = 120_000

    await until(lambda: refs(clone, "refs/heads") == ["refs/heads/main"] and "cannot be removed" in caplog.text)
    (tmp_path / "away").rename(remote)
    await until(lambda: refs(remote) == refs(clone) == [], "the removal of its refs")
    again = await session.delegate(touch, agent_id="a")
    await again.result(60)
    assert (await again.record()).workspace.remote_ref in refs(remote)


async def test_a_subfolder_is_where_the_attempt_and_its_isolated_child_start(app, repo):
    where = app.command("where", ["git", "rev-parse", "--show-prefix"], isolation="worktree")

    @app.subagent()
    async def parent(ctx) -> list[str]:
        return [*os.listdir(ctx.workspace), await (await ctx.delegate(where)).result()]

    attempt = await app.session("s").delegate(parent, worktree=Worktree(repo / "pkg/api"))

    assert await attempt.result(60) == ["a.py", "pkg/api/\n"]
    (repo / "uncommitted").mkdir()
    with pytest.raises(AttemptFailed, match="has no folder 'uncommitted'"):
        await (await app.session("s").delegate(parent, worktree=Worktree(repo / "uncommitted"))).result(60)


async def test_setup_runs_once_for_each_checkout_and_its_failure_is_the_attempts(app, repo, tmp_path):
    session, show = app.session("s"), app.command("show", ["cat", "setup.log"])
    setup = [["sh", "-c", "echo ready >> setup.log; echo installing"], ["cat", tmp_path / "needed"]]
    attempt = await session.delegate(show, agent_id="a", worktree=Worktree(repo, setup=setup))
    with pytest.raises(AttemptFailed, match=r"CommandFailed: cat .*needed"):
        await attempt.result(60)
    assert (await anext(attempt.output())).text == "installing\n"

    (tmp_path / "needed").touch()

    assert await (await attempt.retry()).result(60) == "ready\n"
    assert await (await session.delegate(show, agent_id="a")).result(60) == "ready\n"


async def test_bad_worktree_options_are_refused_and_a_setup_needs_the_right_to_run_commands(app, repo):
    for bad in ("npm ci", ["npm", "ci"], [[]], [["a\0"]], [[1]], [["x" * 20_000]]):
        with pytest.raises(InvalidInput, match="setup"):
            Worktree(repo, setup=bad)
    for bad in ("", "--upload-pack=x", 1, "https://me:hush@git.invalid/x", "https://hush@git.invalid/x"):
        with pytest.raises(InvalidInput, match="remote") as refusal:
            Worktree(repo, remote=bad)
        assert "hush" not in str(refusal.value)
    for good in ("ssh://git@git.invalid:22/x", "git@git.invalid:x", "https://git.invalid:8443/@x"):
        assert Worktree(repo, remote=good).remote == good
    true = app.command("true", ["true"])
    with pytest.raises(AttemptFailed, match="has no remote 'origin'"):
        await (await app.session("s").delegate(true, worktree=Worktree(repo, remote="origin"))).result(60)

    @app.subagent(capabilities=["delegate"])
    async def parent(ctx) -> None:
        with pytest.raises(Denied, match="exec"):
            await ctx.delegate(true, worktree=Worktree(repo, setup=[["true"]]))

    await (await app.session("s").delegate(parent)).result(60)


def test_options_are_stored_where_a_format_1_client_does_not_look():
    with_options = Traits(worktree=Worktree("r", remote="origin", setup=[["make"]]))

    assert Traits(worktree=Worktree("r")).dump() == '{"worktree":{"repo":"r","ref":"HEAD"}}'
    assert '"worktree"' not in with_options.dump() and Traits.load(with_options.dump()) == with_options


async def test_the_diff_is_the_whole_patch_whatever_is_secret_binary_or_committed(local, repo, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    git(repo, "config", "diff.noprefix", "true")
    app = await local(max_output_bytes=4096, max_value_bytes=100_000)
    edits = r"""seq 5000 > ../../notes; git commit -qam long; echo postgres > new; printf '\0\377' > binary
        printf 'caf\351\r\n' > a.py; echo no > build.log"""

    @app.subagent()
    def edit(ctx) -> bytes:
        assert ctx.diff() == b""
        ctx.exec(sh(edits))
        patch = ctx.diff()
        ctx.exec(sh("seq 50000 > large"))
        with pytest.raises(LimitExceeded, match="max_value_bytes"):
            ctx.diff()
        return patch

    attempt = await app.session("s").delegate(edit, worktree=Worktree(repo / "pkg/api"))
    patch = await attempt.result(60)

    subprocess.run(["git", "apply"], cwd=repo, input=patch, check=True, capture_output=True)
    theirs = Path((await attempt.record()).workspace.path)
    for name in ("notes", "pkg/api/new", "pkg/api/binary", "pkg/api/a.py"):
        assert (repo / name).read_bytes() == (theirs / name).read_bytes()
    assert not (repo / "pkg/api/build.log").exists()
    assert git(theirs, "diff", "--cached") == ""


async def test_there_is_no_diff_without_a_worktree(app):
    @app.subagent()
    async def look(ctx) -> None:
        with pytest.raises(Conflict, match="no worktree"):
            await ctx.diff()

    await (await app.session("s").delegate(look)).result(60)


async def test_a_killed_commands_lock_is_cleared_but_not_while_another_command_runs(local, repo):
    app = await local(cancel_grace_seconds=0.2)
    lock = 'touch "$(git rev-parse --git-dir)/index.lock"; kill -9 $$'

    @app.subagent()
    async def edit(ctx) -> list[int]:
        other = await ctx.exec(["cat"], background=True)
        await ctx.exec(sh(lock), check=False)
        beside = await ctx.exec(["git", "add", "."], check=False)
        await other.wait()
        return [beside.exit_code, (await ctx.exec(["git", "add", "."], check=False)).exit_code]

    assert await (await app.session("s").delegate(edit, worktree=Worktree(repo))).result(60) == [128, 0]

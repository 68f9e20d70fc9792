"""Three fixers work on two machines, one machine is lost in the middle of an edit, and the chosen fix is merged.

    python fix_on_two_machines.py

It needs git and redis-server, and keeps everything in a temporary folder. Each machine is a worker with a home folder
of its own, and so with its own clone at ~/shop and its own work directory.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from depute import Context, Depute, Worktree

app = Depute()

# It stands in for a coding agent. Run twice on the same files, it would make its edit twice.
EDIT = """
echo "$1: edit $2" >> notes.txt
if [ "$2" = 2 ] && [ -e "$HOLD" ]; then echo "in mid-edit"; fi
while [ "$2" = 2 ] && [ -e "$HOLD" ]; do sleep 0.1; done
"""


@app.subagent(isolation="worktree")
async def fixer(ctx: Context, name: str) -> str:
    """Make three edits, commit them, and return the patch."""
    for number in "123":
        await ctx.exec(["sh", "-c", EDIT, "edit", name, number], label=f"edit {number}")
    await ctx.exec(["git", "commit", "--quiet", "--all", "--message", f"Take the {name} fix"])
    return (await ctx.diff()).decode()


@app.subagent()
async def pick_and_merge(ctx: Context, names: list[str]) -> str:
    """Have each fixer try, let a person choose, and merge that fix."""
    fixers = {name: await ctx.delegate(fixer, name) for name in names}
    patches = {name: await attempt.result() for name, attempt in fixers.items()}
    chosen = await ctx.ask("Which fix shall be merged?", str, data=patches)
    workspace = (await fixers[chosen].record()).workspace
    await ctx.exec(["git", "merge", "--quiet", "--no-ff", "--no-edit", workspace.branch])
    await ctx.exec(["git", "push", "--quiet", "origin", "HEAD:main"])
    return chosen


async def play(folder: Path, workers: dict[str, subprocess.Popen[bytes]]) -> None:
    """Plays the accident, and then the person."""
    client, names = Depute(), ["quick", "careful", "bold"]
    session = client.session("maintainer")
    attempt = await session.delegate("pick_and_merge", names, worktree=Worktree("~/shop", remote="origin"))

    victim = None
    while not victim:
        await asyncio.sleep(0.1)
        if (await attempt.record()).is_terminal:
            await attempt.result()  # which raises what it failed of
        for execution in await session.executions.pending():
            if "in mid-edit" in (await session.executions.read(execution.execution_id)).text:
                victim = client.attempt(execution.attempt_id)
    lost = machine_of((await victim.record()).workspace.path, folder)
    workers[lost].kill()
    workers[lost].wait()
    shutil.rmtree(folder / lost)
    (folder / "hold").unlink()
    print(f"{lost} was killed in the middle of an edit, and its clone and work directory are deleted")

    patch = await victim.result()
    print(f"its fixer finished on {machine_of((await victim.record()).workspace.path, folder)}")
    async for event in session.events():
        if event.type == "question":
            [question] = await session.questions()
            await session.answer(question.id, next(name for name in names if question.data[name] == patch))
            break
    print(f"the {await attempt.result()} fix is merged, and notes.txt on the remote's main is:")
    print(git(folder / "shop.git", "show", "main:notes.txt"), end="")


def machine_of(path: str, folder: Path) -> str:
    return Path(path).relative_to(folder).parts[0]


def git(folder: Path, *arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def make_repositories(folder: Path, machines: list[str]) -> None:
    git(folder, "init", "--initial-branch=main", "first")
    (folder / "first/notes.txt").write_text("the shop\n")
    git(folder / "first", "add", ".")
    git(folder / "first", "commit", "--message", "Open the shop")
    git(folder, "clone", "--bare", "first", "shop.git")
    for machine in machines:
        git(folder, "clone", "--no-local", "shop.git", f"{machine}/shop")


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()

        def start(*argv: object, **env: str) -> subprocess.Popen[bytes]:
            quiet = {"stdout": subprocess.DEVNULL, "cwd": Path(__file__).parent, "env": os.environ | env}
            process = stack.enter_context(subprocess.Popen(list(map(str, argv)), **quiet))
            stack.callback(process.kill)
            return process

        for name in [name for name in os.environ if name.startswith("DEPUTE_")]:
            del os.environ[name]
        os.environ.update(DEPUTE_REDIS_URL=f"unix://{folder}/redis", DEPUTE_LEASE_SECONDS="3", HOLD=f"{folder}/hold")
        for role in ("AUTHOR", "COMMITTER"):
            os.environ.update({f"GIT_{role}_NAME": "Fixer", f"GIT_{role}_EMAIL": "fixer@example.com"})
        (folder / "hold").touch()
        make_repositories(folder, ["north", "south"])

        start("redis-server", "--port", 0, "--unixsocket", folder / "redis", "--save", "", "--dir", folder)
        worker = [sys.executable, "-m", "depute", "-A", f"{Path(__file__).stem}:app", "worker", "--loglevel", "error"]
        while not (folder / "redis").exists():
            time.sleep(0.05)
        workers = {name: start(*worker, HOME=str(folder / name)) for name in ("north", "south")}
        while len(json.loads(depute("workers", "--json"))["workers"]) < len(workers):
            if any(process.poll() is not None for process in workers.values()):
                sys.exit("a worker could not start")
        asyncio.run(play(folder, workers))


def depute(*arguments: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "depute", *arguments], text=True)


if __name__ == "__main__":
    main()

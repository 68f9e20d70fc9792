"""Measures what a snapshot adds to a step, in a repository of 10,000 files: python -m bench.snapshots"""

import asyncio
import os
import statistics
import subprocess
import time
from pathlib import Path

import redis

from bench.commands import report
from bench.lab import Lab
from depute import Context, Depute, Worktree

FOLDERS, FILES_EACH, FILE_BYTES, STEPS = 500, 20, 4096, 50

app = Depute()


def edit(folder: Path, step: int, files: int) -> None:
    for number in range(files):
        with (folder / f"package{number % FOLDERS}/module{number // FOLDERS}.py").open("a") as file:
            file.write(f"# step {step}\n")


@app.subagent()
async def editor(ctx: Context, files: int) -> tuple[list[float], float]:
    """Returns how long each step took with its snapshot, and the processor time of one, in the worker and in git."""
    milliseconds, used_before = [], sum(os.times()[:4])
    for step in range(STEPS):
        began = time.perf_counter()
        await ctx.step(f"edit {step}", edit, ctx.workspace, step, files)
        milliseconds.append((time.perf_counter() - began) * 1000)
    return milliseconds, (sum(os.times()[:4]) - used_before) * 1000 / STEPS


def make_clone(folder: Path) -> Path:
    def git(*arguments: str) -> None:
        identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)

    for package in range(FOLDERS):
        (folder / f"first/package{package}").mkdir(parents=True)
        for module in range(FILES_EACH):
            (folder / f"first/package{package}/module{module}.py").write_text(os.urandom(FILE_BYTES // 2).hex())
    for command in (["init"], ["add", "."], ["commit", "--message", "Begin"]):
        git("-C", "first", *command)
    git("clone", "--bare", "--no-local", "first", "remote.git")
    git("clone", "--no-local", "remote.git", "clone")
    return folder / "clone"


async def measure(client: Depute, clone: Path) -> None:
    for title, files, worktree in [
        ("no snapshots, 1 file changed", 1, Worktree(clone)),
        ("nothing changed", 0, Worktree(clone, snapshots=True)),
        ("1 file changed", 1, Worktree(clone, snapshots=True)),
        ("100 files changed", 100, Worktree(clone, snapshots=True)),
        ("1 file changed, and pushed to a remote on the same disk", 1, Worktree(clone, remote="origin")),
    ]:
        times, cpu = await (await client.session("bench").delegate("editor", files, worktree=worktree)).result()
        report(title, p50_ms=statistics.median(times), p90_ms=statistics.quantiles(times, n=10)[8], cpu_ms=cpu)


def main() -> None:
    with Lab() as lab:
        url, clone = lab.redis(), make_clone(lab.folder)
        os.environ.update(DEPUTE_REDIS_URL=url, DEPUTE_WORK_DIR=str(lab.folder / "work"))
        lab.python("-m", "depute", "-A", "bench.snapshots:app", "worker")
        lab.until(lambda: redis.from_url(url).exists("depute:{default}:catalogue"))
        asyncio.run(measure(Depute(), clone))


if __name__ == "__main__":
    main()

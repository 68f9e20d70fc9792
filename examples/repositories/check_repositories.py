"""Runs the tests of several git repositories at once, each in a worktree of its own, and reports to the parent.

    python check_repositories.py ~/code/one ~/code/two

Only what is committed is tested, and the repositories' own files are not touched.
"""

import asyncio
import sys
from pathlib import Path

from pydantic import BaseModel

from depute import Context, Depute, Worktree

app = Depute()


class Verdict(BaseModel):
    commit: str
    passed: bool
    summary: str


@app.subagent(role="verify", concurrency=4, timeout=1800)
async def run_tests(ctx: Context) -> Verdict:
    """Run a repository's tests."""
    head = await ctx.exec(["git", "rev-parse", "--short", "HEAD"], writes=False)
    tests = await ctx.exec([sys.executable, "-m", "unittest"], check=False, timeout=600)
    summary = tests.output.strip().rpartition("\n")[2]
    return Verdict(commit=head.output.strip(), passed=tests.exit_code == 0, summary=summary)


@app.subagent()
async def check_all(ctx: Context, repos: list[str]) -> dict[str, str]:
    """Run the tests of these repositories, and say how each did."""
    children = {(await ctx.delegate(run_tests, worktree=Worktree(repo))).id: repo for repo in repos}
    await ctx.log(f"testing {len(repos)} repositories\n")
    report = {}
    for result in await ctx.wait():
        verdict = result.output
        if result.status == "completed":
            line = f"{'passed' if verdict.passed else 'failed'} at {verdict.commit}: {verdict.summary}"
        else:
            line = f"not tested: {result.error}"
        report[children[result.attempt_id]] = line
    return report


async def main(repos: list[str]) -> None:
    async with app.local():
        session = app.session("maintainer")
        attempt = await session.delegate(check_all, [str(Path(repo).resolve()) for repo in repos])
        async for page in attempt.output():
            print(page.text, end="")
        for repo, line in sorted((await attempt.result()).items()):
            print(f"{Path(repo).name} {line}")
        worktrees = [(await app.attempt(one.attempt_id).record()).workspace for one in await session.processes()]
        # A fleet removes worktrees when their attempts expire, which this throwaway Redis does not live to see.
        for worktree in filter(None, worktrees):
            remove = await asyncio.create_subprocess_exec(
                "git", "worktree", "remove", "--force", ".", cwd=worktree.path
            )
            await remove.wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["."]))

"""Gives an attempt its worktree: a new one, its agent's, or the one that it shares with its parent."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from depute.records.errors import Conflict, DeputeError, NotFound
from depute.records.options import Worktree
from depute.tasks.commands import git
from depute.tasks.commands.work_directory import WorkDirectory
from depute.tasks.core.threads import call
from depute.tasks.engine.owner import Owner


class Checkout:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._workspace: dict[str, Any] = owner.assignment.get("workspace", {})

    async def enter(self) -> Path:
        """Finds or makes the worktree, and returns its folder."""
        traits, known = self._owner.traits, self._workspace
        if not known:
            await self._make(traits.worktree or Worktree(Path.cwd()))
        elif known.get("is_removed"):
            await self._make(traits.worktree or Worktree(known["repo"], known["branch"]))
        elif not known.get("is_ready"):  # nothing has run in it
            await self._make(Worktree(known["repo"], known["commit"]), known["branch"], Path(known["path"]).name)
        elif not os.path.exists(f"{known['path']}/.git"):
            raise NotFound(
                f"its worktree {known['path']} on {known['host']} is gone or has no worker, and a replay restores no "
                f"files; what it had committed is on the branch {known['branch']}"
            )
        elif known.get("is_parents") and traits.isolation == "worktree":
            await self._make(Worktree(known["path"]))
        elif traits.worktree and await call(partial(git.find_repo, _folder(traits.worktree))) != known["repo"]:
            raise Conflict(f"this agent has a worktree of {known['repo']}; use another agent_id for another repository")
        return Path(self._workspace["path"])

    async def note_commit(self) -> None:
        with suppress(DeputeError):  # the function may have removed it
            commit = await call(partial(git.find_commit, self._workspace["path"], "HEAD"))
            if commit != self._workspace["commit"]:
                await self._store(commit=commit)

    async def _make(self, source: Worktree, branch: str | None = None, name: str | None = None) -> None:
        """It is recorded before it is made, so that expiry removes it however this owner ends."""
        owner, folder = self._owner, _folder(source)
        repo = await call(partial(git.find_repo, folder))
        commit = await call(partial(git.find_commit, folder, source.ref))
        directory = WorkDirectory.open(owner.runtime.settings)
        path, branch = (
            str(directory.place("worktrees", name or owner.attempt_id)),
            branch or f"depute/{owner.attempt_id}",
        )
        self._workspace = {"host": directory.id, "repo": repo, "path": path}
        await self._store(branch=branch, commit=commit)
        await call(partial(git.add_worktree, repo, path, branch, commit))
        await self._store(is_ready=True)

    async def _store(self, **changes: Any) -> None:
        self._workspace = self._workspace | changes
        await self._owner.lease.write(self._owner.store.set_workspace, workspace=self._workspace)


def _folder(source: Worktree) -> str:
    return os.path.abspath(os.path.expanduser(source.repo))

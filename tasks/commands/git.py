"""Making and removing git worktrees. All of it blocks."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from depute.records.errors import DeputeError, InvalidInput, NotFound

# A worker that was started from a git hook has these, and they would win over the folder that is named.
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class GitFailed(DeputeError):
    pass


def _git(folder: str, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _LOCATIONS}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            start_new_session=True,
        )
    except FileNotFoundError:
        raise NotFound("a worktree needs git, and this worker has none; install it there") from None
    if done.returncode:
        raise GitFailed(f"git {arguments[0]}: {done.stderr.strip()}")
    return done.stdout.removesuffix("\n")


@contextmanager
def _alone_in(repo: str) -> Iterator[None]:
    """Git reads every worktree's files as it adds or removes one, and fails on those that are half written."""
    folder = os.open(repo, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)
        os.close(folder)


def find_repo(folder: str) -> str:
    """The git directory that all worktrees of the folder's repository share."""
    try:
        return os.path.realpath(Path(folder, _git(folder, "rev-parse", "--git-common-dir")))
    except GitFailed as error:
        raise InvalidInput(
            f"{folder!r} is no git repository on this worker ({error}); pass worktree=Worktree(repo) with one that is"
        ) from None


def find_commit(folder: str, ref: str) -> str:
    try:
        return _git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitFailed:
        raise InvalidInput(
            f"{ref!r} is no commit in {folder!r}; name a branch, a tag or a commit that it has"
        ) from None


def add_worktree(repo: str, path: str, branch: str, commit: str) -> None:
    """It replaces what an interrupted call left. The files are checked out beside those of other worktrees."""
    with _alone_in(repo):
        if os.path.lexists(path):
            _remove(repo, path)
        _git(repo, "worktree", "add", "--force", "--no-checkout", "-B", branch, path, commit)
    _git(path, "reset", "--hard", "--quiet")


def remove_worktree(repo: str, path: str, branch: str) -> None:
    """Its branch stays, and commits on a detached head get one."""
    if not os.path.isdir(repo):
        return shutil.rmtree(path, ignore_errors=True)
    with _alone_in(repo):
        with suppress(GitFailed):
            if Path(path, ".git").exists() and not _git(path, "for-each-ref", "--count=1", "--contains", "HEAD"):
                _git(path, "branch", f"{branch}-detached")
        _remove(repo, path)


def _remove(repo: str, path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(GitFailed):  # git may never have heard of it
        _git(repo, "worktree", "remove", "--force", "--force", path)

"""Tells the store that this worker can use its `work_dir`, and removes from there what has expired."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from pydantic_core import from_json

from depute.records.errors import DeputeError, StoreUnavailable
from depute.store.store import Store
from depute.tasks.commands import git
from depute.tasks.commands.work_directory import WorkDirectory
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.threads import background_loop, call

log = logging.getLogger("depute")


@asynccontextmanager
async def clean_work_dir(runtime: Runtime) -> AsyncIterator[None]:
    """Cleans up in the background, as a lifespan of every worker.

    It leaves the store alone until the folder has been used.
    """
    cleaning = asyncio.run_coroutine_threadsafe(_clean(runtime.store), background_loop("maintenance"))
    try:
        yield
    finally:
        cleaning.cancel()


async def _clean(store: Store) -> None:
    settings, removed = store.settings, None
    while True:
        try:
            while (directory := WorkDirectory.find(settings)) and (
                leftover := await store.visit_work_dir(work_dir=directory.id, process=store.process_id, removed=removed)
            ):
                removed = leftover
                await call(partial(_remove, directory, from_json(leftover)))
            removed = None
        except StoreUnavailable:  # the heartbeat reports that
            pass
        except (DeputeError, OSError) as error:
            log.warning("something in %s has expired and cannot be removed: %s", settings.work_dir, error)
        await asyncio.sleep(min(2 * settings.sweep_seconds, settings.worktree_wait_seconds / 3))


def _remove(directory: WorkDirectory, leftover: dict[str, str]) -> None:
    """Only the name is taken from the store, so nothing outside the work directory's own folders can go."""
    name = Path(leftover["path"]).stem
    if not name.isidentifier():
        return
    if "repo" in leftover:
        git.remove_worktree(leftover["repo"], str(directory.place("worktrees", name)), leftover["branch"])
    else:
        directory.place("output", f"{name}.log").unlink(missing_ok=True)

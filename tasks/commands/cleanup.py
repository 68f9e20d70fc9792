"""Tells the store that this worker can reach its `work_dir`, and removes from there what has expired."""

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
from depute.tasks.commands.work_directory import Site
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.threads import background_loop, call

log = logging.getLogger("depute")


@asynccontextmanager
async def janitor(runtime: Runtime) -> AsyncIterator[None]:
    """A lifespan of every worker. It leaves the store alone until the folder has been used."""
    tending = asyncio.run_coroutine_threadsafe(_tend(runtime.store), background_loop("house"))
    try:
        yield
    finally:
        tending.cancel()


async def _tend(store: Store) -> None:
    settings, removed = store.settings, None
    while True:
        try:
            while (site := Site.find(settings)) and (
                litter := await store.tend_site(site=site.id, host=store.host, removed=removed)
            ):
                removed = litter
                await call(partial(_remove, site, from_json(litter)))
            removed = None
        except StoreUnavailable:  # the heartbeat reports that
            pass
        except (DeputeError, OSError) as error:
            log.warning("something in %s has expired and cannot be removed: %s", settings.work_dir, error)
        await asyncio.sleep(min(2 * settings.sweep_seconds, settings.worktree_wait_seconds / 3))


def _remove(site: Site, litter: dict[str, str]) -> None:
    """Only the name is taken from the store, so nothing outside the site's own folders can go."""
    name = Path(litter["path"]).stem
    if not name.isidentifier():
        return
    if "repo" in litter:
        git.remove_worktree(litter["repo"], str(site.place("worktrees", name)), litter["branch"])
    else:
        site.place("output", f"{name}.log").unlink(missing_ok=True)

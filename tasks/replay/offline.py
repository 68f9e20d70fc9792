"""What stands in for a process's link to Redis during a replay. It answers from the document, and stores nothing."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar, cast

from depute.records.errors import ResultExpired
from depute.records.exports import ExportedAttempt
from depute.records.settings import Settings
from depute.store.clock import Clock
from depute.store.fleet_settings import from_stored
from depute.store.packer import Packer
from depute.store.pubsub import PubSub
from depute.store.store import Store
from depute.tasks.core.catalogue import Catalogue
from depute.tasks.core.runtime import Link

T = TypeVar("T")
Otherwise = Callable[[str, dict[str, Any]], Awaitable[None]]
# A replay makes these writes too, and does not depend on their replies.
_BOOKKEEPING = frozenset({"stamp", "note_begun", "advance", "write_output", "forget", "release", "withdraw_question"})


class _NoPubSub:
    def listen(self, topics: Iterable[str]) -> AbstractContextManager[SimpleNamespace]:
        return nullcontext(SimpleNamespace())


class OfflineStore(Store):
    """A store that answers from the document. It has no connection, so no script can reach Redis."""

    def __init__(self, document: ExportedAttempt, own: Settings, otherwise: Otherwise) -> None:
        """`otherwise` is given each call that the document has no answer to."""
        published = from_stored({name: str(value) for name, value in document.settings.items()})
        followed = {name: value for name, value in published.items() if name not in own.model_fields_set}
        self.settings = own.model_copy(update=followed)
        self.process_id, self.pubsub = "replay", cast(PubSub, _NoPubSub())
        self.packer = Packer(self, own.model_copy(update={"blob_url": None}))
        self._document, self._otherwise = document, otherwise
        self.clock, self.clock_shift = Clock(), 0

    async def persist(self, call: Callable[[], Awaitable[T]], deadline: float = math.inf) -> T:
        return await call()

    async def fresh_settings(self) -> Settings:
        await self._otherwise("check_in", {})
        return self.settings

    async def call(self, name: str, args: dict[str, Any]) -> Any:
        document, run = self._document, self._document.run
        match name, args:
            case "read_journal", _:
                return [
                    *({"field": one, "attachment": text} for one, text in document.journal.items()),
                    {"cursor": "0"},
                ]
            case "read_catalogue", _:
                return document.catalogue
            case "collect", {"ids": []}:
                return []
            case "collect", {"results": True, "ids": ids} if "process" not in args:
                return [document.results.get(one) or _expired(one) for one in ids]
            case "read_content", {"field": "artifact", "attempt_id": attempt_id}:
                return {"attachment": document.artifacts.get(attempt_id)}
            case "read_log", {"log": "", "start": start, "stop": stop}:
                shown = enumerate(document.transcript[start:stop], start)
                return [{"first": offset, "stop": offset + 1, "attachment": text} for offset, text in shown]
            case "read_run", {"run_id": run_id, "full": True} if run and run_id == run.run_id:
                return vars(run)
            case "read_checkpoints", {"run_id": run_id} if run and run_id == run.run_id:
                return {"attachment": "\n".join(line for checkpoint in run.checkpoints for line in checkpoint)}
            case "consume", {"ids": ids} if "identity" not in args:
                return await asyncio.sleep(0, result=ids)
        if name in _BOOKKEEPING:
            return await asyncio.sleep(0, result=0)  # a loop of calls must let others run, as it does on a real store
        return await self._otherwise(name, args)


def _expired(attempt_id: str) -> NoReturn:
    raise ResultExpired(f"the result of attempt {attempt_id} was gone before the export; export sooner")


class OfflineLink(Link):
    def __init__(self, store: OfflineStore) -> None:
        self.pid, self.store, self.catalogue = os.getpid(), store, Catalogue(store)

"""What sessions, handles and workers of one app share."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, Protocol

from depute.records.errors import InvalidInput, NotFound, suggest
from depute.records.fleet import CONTINUATION
from depute.records.names import check_id
from depute.records.options import DEFAULT_QUEUE
from depute.records.settings import Settings
from depute.store.store import Store
from depute.tasks.core.catalogue import Catalogue
from depute.tasks.core.definitions import Definition, Published
from depute.tasks.core.leases import Keeper
from depute.tasks.core.sweeps import Sweeper


class Publisher(Protocol):
    """Rings queues. It is called from any thread and must not block. A wake-up may be dropped."""

    def __call__(self, wakeups: Mapping[str, int], /) -> None: ...


class Link:
    """One process's connections and background duties."""

    def __init__(self, settings: Settings, url: str, publisher: Publisher) -> None:
        self.pid = os.getpid()
        self.store = Store(settings, url)
        self.store.on_wakeups = publisher
        self.keeper = Keeper(self.store)
        self.catalogue = Catalogue(self.store)
        self.sweeper = Sweeper(self.store, self.catalogue)

    def close(self) -> None:
        self.keeper.stop()
        self.store.close()


_linking = threading.Lock()
os.register_at_fork(before=_linking.acquire, after_in_parent=_linking.release, after_in_child=_linking.release)


class Runtime:
    def __init__(self, settings: Settings, connect: Callable[[], Link]) -> None:
        self.settings = settings
        self.definitions: dict[str, Definition] = {}
        """By route. One name may stand in several versions, and the last to be declared gets new work."""
        self.routes: dict[str, dict[str, str]] = {}
        """The name of each route, by queue."""
        self.lifespans: list[Callable[[], AbstractAsyncContextManager[Any]]] = []
        self._named: dict[str, Definition] = {}
        self._connect = connect
        self._link: Link | None = None

    @property
    def link(self) -> Link:
        """Made on first use, and again after a fork, which threads do not survive."""
        if self._link is None or self._link.pid != os.getpid():
            with _linking:
                if self._link is None or self._link.pid != os.getpid():
                    self._link = self._connect()
        return self._link

    @property
    def store(self) -> Store:
        return self.link.store

    @contextmanager
    def linked_to(self, link: Link) -> Iterator[None]:
        """Points the app at another store for a while."""
        before, self._link = self._link, link
        try:
            yield
        finally:
            self._link = before
            link.close()

    def check_id(self, what: str, text: object) -> str:
        return check_id(what, text, self.settings.max_id_bytes)

    def declare(self, definition: Definition) -> None:
        if self.declared(definition.name, definition._policy.version):
            raise InvalidInput(
                f"{definition.name!r} version {definition._policy.version} is declared twice; give one another name="
            )
        queue, definition._runtime = definition._policy.queue, self
        self.routes[queue] = self.routes.get(queue, {}) | {definition._route: definition.name}
        self.definitions[definition._route] = self._named[definition.name] = definition

    def default_queues(self) -> list[str]:
        """What a worker serves unless it is told: every queue but those of remote subagents."""
        queues = [d._policy.queue for d in list(self.definitions.values()) if d._policy.isolation != "remote"]
        return list(dict.fromkeys([DEFAULT_QUEUE, *queues]))

    def declared(self, name: str, version: str) -> Definition | None:
        latest = self._named.get(name)
        if latest is None or latest._policy.version == version:
            return latest
        return next((d for d in self.definitions.values() if (d.name, d._policy.version) == (name, version)), None)

    async def resolve(self, target: Definition | str) -> Definition:
        """A name is looked up in the app, then among what workers have published."""
        if isinstance(target, Definition):
            return target
        if not isinstance(target, str):
            raise InvalidInput(f"{target!r:.80} is no definition; decorate it with @app.subagent(), or pass a name")
        if not target.startswith(CONTINUATION):
            if target in self._named:
                return self._named[target]
            if entry := await self.link.catalogue.find(target):
                return Published(entry)
        known = [
            name for name in {*self._named, *await self.link.catalogue.read()} if not name.startswith(CONTINUATION)
        ]
        hint = suggest(target, known) if known else "no worker has published any yet, so start one"
        raise NotFound(f"nothing is named {target!r:.200}; {hint}")

"""Reads output that may have been archived."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from depute.records.errors import OutputArchived
from depute.store.reading import read_context
from depute.store.store import Store

T = TypeVar("T")


async def restoring(store: Store, read: Callable[[], Awaitable[T]]) -> T:
    """Brings back each archived output that the read comes upon. Scripts cut the pages, and cannot unpack."""
    while True:
        try:
            return await read()
        except OutputArchived as refusal:
            key = str(refusal)
        if found := await store.restore_output(key=key):
            text = await store.packer.unpack(found["attachment"], await read_context(store, found.get("context")))
            await store.restore_output(key=key, text=text.encode())

"""Steering for an agent whose model calls are not journaled, and which a replay therefore starts again."""

from depute.tasks.client.turn import Turn
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.journal.entries import Value


async def all_steering(turn: Turn) -> dict[str, str]:
    """Reads the turn's new steering, and returns all that it or an earlier owner has read, each under a lasting id."""
    await turn.messages()
    owner = unwrap(turn).owner
    reads = {one: entry for one, entry in owner.journal.entries.items() if "/#messages:" in one}
    return {
        f"{owner.origin_id}{identity}:{index}": text
        for identity in sorted(reads, key=lambda one: (len(one), one))
        if isinstance(entry := reads[identity], Value)
        for index, text in enumerate(entry.parsed())
    }

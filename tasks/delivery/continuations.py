"""Admits a session's next turn on the fleet: that of a sent message, or else a continuation.

Lua cannot hash a prompt, so this reads, computes, and has the script check.
"""

from pydantic import TypeAdapter

from depute.records.errors import Conflict
from depute.records.fleet import CONTINUATION
from depute.records.names import milliseconds, new_id
from depute.records.prompt import build_prompt, nameable
from depute.records.results import ContinuationCause, StoredResult, causes_of
from depute.records.traits import Traits
from depute.store.store import Store, present
from depute.tasks.core.catalogue import Catalogue
from depute.tasks.core.declarations import Published

CAUSES = TypeAdapter(list[ContinuationCause])
_TRIES = 3


async def admit(store: Store, catalogue: Catalogue, sid: str, profile: str) -> None:
    entry = await catalogue.find(CONTINUATION + profile)
    for _ in range(_TRIES):
        found = entry and await store.wakeable(sid=sid, profile=profile)
        if not entry or not found:
            return None
        results = nameable([StoredResult.model_validate(result) for result in found["results"]])
        causes = causes_of(results, found["session_id"], build_prompt(results))
        spec = Published(entry).spec()
        if "sent_turn" not in found:
            traits = Traits(trace_context=causes[0].trace_context).dump()
            spec |= present(notify="none", profile=profile, parent_run_id=causes[0].parent_run_id, traits=traits)
        try:
            return await store.admit(
                sid=sid,
                profile=profile,
                turn_id=found.get("sent_turn") or new_id("turn"),
                is_sent="sent_turn" in found,
                spec=spec,
                input=CAUSES.dump_json(causes).decode(),
                causes=[
                    result.model_dump(include={"attempt_id", "digest", "size_bytes", "expired"}) for result in results
                ],
                timeout=milliseconds(entry.policy.timeout or 0) or None,
            )
        except Conflict:  # a turn or a wait came in between
            continue

"""What the command line and the HTTP API share in acting on many attempts."""

from depute.records.errors import Conflict, InvalidInput, LimitExceeded, NotFound, ResultExpired
from depute.tasks.client.attempt import Attempt

REFUSALS = (Conflict, InvalidInput, LimitExceeded, NotFound, ResultExpired)
"""These skip one attempt. Any other error stops the rest too."""


async def cancel_unless_too_late(attempt: Attempt[object], reason: str | None) -> None:
    """Raises `Conflict` if it has ended in another way first."""
    await attempt.cancel(reason)
    if (status := (await attempt.record()).execution_status) in ("completed", "failed"):
        raise Conflict(f"it {status} before the cancel reached it")

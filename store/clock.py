"""What a process knows of the time on Redis's clock."""

import time


class Clock:
    """Estimates how far Redis's clock is ahead of the monotonic one, from the replies that say Redis's time.

    Redis read its clock between the request and the reply. The estimate from the quickest reply is kept, so a slow one
    makes no deadline early. If a reply rules that estimate out, one of the clocks has drifted or been set.
    """

    def __init__(self) -> None:
        self._offset: float | None = None

    def observe(self, now: int, asked_at: float) -> float:
        """Takes Redis's milliseconds from a reply, and the monotonic time of its request. Returns the offset."""
        least, most = now / 1000 - time.monotonic(), (now + 1) / 1000 - asked_at
        offset = self._offset
        if offset is None or not least <= offset <= most:
            offset = self._offset = least
        return offset

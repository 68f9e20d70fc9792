"""Beat's ticks, on the monotonic clock. Celery's scheduler would stop for as long as the wall clock was set back by."""

import logging
import threading
import time
from typing import Any

log = logging.getLogger("depute")


def tick_in(service: Any, task: Any, seconds: float) -> None:
    """Applies the task that often, on a thread of its own, until Celery's beat `service` stops."""

    def tick() -> None:
        while not service._is_shutdown.is_set():
            log.debug("beat runs %s", task.name)
            try:
                task.apply_async()
            except Exception:
                log.exception("beat could not run %s", task.name)
            time.sleep(seconds)

    threading.Thread(target=tick, name="depute-beat", daemon=True).start()

"""What Celery's worker holds for each running task of Depute's.

Celery imports this by name, once it has set up logging, since `celery.worker.request` reads the log level at import.
"""

from typing import Any

from celery.worker.request import Request


class RunRequest(Request):
    def cancel(self, *_: Any, **__: Any) -> None:
        """Does nothing, since a cold shutdown has already told the task to hand over its attempts and end.

        Celery would send a prefork child SIGTERM, whose SystemExit can cut short the child's handling of that message.
        """

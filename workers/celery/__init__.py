"""All that patches or subclasses Celery, and so all that may touch its private members."""

RUN_TASK = "depute.run"

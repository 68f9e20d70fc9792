"""Processes: Celery workers and beat, the embedded Redis, and the local stack."""

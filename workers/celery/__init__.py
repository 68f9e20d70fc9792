"""All that patches or subclasses Celery."""

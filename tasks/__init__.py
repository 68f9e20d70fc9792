"""What runs inside the Celery tasks, and the sessions and handles that start and await it."""

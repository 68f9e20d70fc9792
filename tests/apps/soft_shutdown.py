"""For `celery worker --include`. A cold shutdown first waits for long."""

from tests.apps.faults import app

app.celery.conf.worker_soft_shutdown_timeout = 600

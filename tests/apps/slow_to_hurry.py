"""For `celery worker --include`. A prefork child pauses in its signal handler, as it may on a busy machine."""

import time

from depute.workers.node import Node

hurry = Node.hurry


def pause_and_hurry(node):
    if node.worker:
        time.sleep(0.5)
    hurry(node)


Node.hurry = pause_and_hurry

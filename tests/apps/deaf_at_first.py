"""For `celery worker --include`. A prefork child misses the first order to hurry, as when SystemExit cuts it short."""

import time

from depute.workers.node import Node

hurry = Node.hurry
heard_at = []


def hurry_unless_just_told(node):
    heard_at.append(time.monotonic())
    if not node.worker or heard_at[-1] > heard_at[0] + 0.5:
        hurry(node)


Node.hurry = hurry_unless_just_told

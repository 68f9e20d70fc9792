"""What workers publish about themselves and their definitions."""

from datetime import datetime
from typing import Any

from depute.records.attempts import Kind, Record
from depute.records.options import Policy
from depute.records.workflows import Graph

# No user's name can hold a colon.
CONTINUATION = "continuation:"


class CatalogueEntry(Record):
    """A definition without its code: enough to delegate to it."""

    kind: Kind
    name: str
    description: str = ""
    input_schema: dict[str, Any] = {}
    output_schema: dict[str, Any] = {}
    policy: Policy
    budget_asks: bool = False
    """Stands for `on_exceeded="ask"` in the policy's budget, where a format 1 client would reject that."""
    graph: Graph | None = None
    served: bool = False
    """Whether a live worker has it."""
    paused: bool = False


class WorkerInfo(Record):
    host_instance_id: str
    node: str
    """Celery's name for it."""
    hostname: str
    pid: int
    pool: str
    slots: int
    busy: int
    queues: list[str]
    routes: list[str]
    """What it serves, each as queue/name@version."""
    draining: bool = False
    format: int = 1
    """The newest stored format that its release reads."""
    seen_at: datetime | None = None


class Override(Record):
    """A process that has set some settings to other values than the workers published."""

    role: str
    process_id: str
    own: dict[str, float]
    published: dict[str, float]


class Fleet(Record):
    now: datetime
    workers: list[WorkerInfo]
    beat_at: datetime | None = None
    swept_at: datetime | None = None
    counts: dict[str, int]
    """Attempts that are open, completed, failed and cancelled."""
    unserved: list[str]
    """Routes with ready work that no live worker serves."""
    missing_machines: list[str] = []
    """Work directories, as `workspace.host` names them, that have the worktree of ready work and no live worker."""
    artifact_bytes: int = 0

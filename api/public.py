"""The names that `depute` exports. Whatever is added here stays for good."""

from depute.app import Depute, SyncDepute
from depute.records.attempts import AttemptRecord
from depute.records.errors import (
    AttemptCancelled,
    AttemptFailed,
    Conflict,
    Denied,
    DeputeError,
    InvalidInput,
    LimitExceeded,
    NotFound,
    ResultExpired,
    RetryAfter,
    StepFailed,
    StoreUnavailable,
)
from depute.records.options import Budget
from depute.records.results import ContinuationCause, Result
from depute.records.watching import AgentProcess, Event, Question, RailRow
from depute.tasks.blocking import SyncAttempt, SyncContext, SyncSession, SyncTurn
from depute.tasks.context import Context
from depute.tasks.definitions import Subagent
from depute.tasks.delegator import Delegator
from depute.tasks.handles import Attempt
from depute.tasks.session import Session
from depute.tasks.turns import Turn

__all__ = [
    "AgentProcess",
    "Attempt",
    "AttemptCancelled",
    "AttemptFailed",
    "AttemptRecord",
    "Budget",
    "Conflict",
    "Context",
    "ContinuationCause",
    "Delegator",
    "Denied",
    "Depute",
    "DeputeError",
    "Event",
    "InvalidInput",
    "LimitExceeded",
    "NotFound",
    "Question",
    "RailRow",
    "Result",
    "ResultExpired",
    "RetryAfter",
    "Session",
    "StepFailed",
    "StoreUnavailable",
    "Subagent",
    "SyncAttempt",
    "SyncContext",
    "SyncDepute",
    "SyncSession",
    "SyncTurn",
    "Turn",
]

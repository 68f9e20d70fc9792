"""The names that `depute` exports. Whatever is added here stays for good."""

from depute.app import Depute, SyncDepute
from depute.local import Local, SyncLocal
from depute.records.attempts import AttemptRecord
from depute.records.errors import (
    AttemptCancelled,
    AttemptFailed,
    CommandFailed,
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
    TurnStopped,
    ValueChanged,
)
from depute.records.executions import ExecutionRecord, OutputPage
from depute.records.limits import DailyUsage, Limit
from depute.records.options import Budget, Worktree
from depute.records.results import ContinuationCause, Result
from depute.records.schedules import Schedule
from depute.records.states import Append, Collect, Merge, Sum
from depute.records.watching import AgentProcess, Event, Question, RailRow
from depute.records.workflows import Action, Checkpoint, HistoryPage, RunStatus, Sequence
from depute.tasks.client.attempt import Attempt
from depute.tasks.client.blocking import (
    SyncAttempt,
    SyncContext,
    SyncExecution,
    SyncSession,
    SyncToolset,
    SyncTurn,
    SyncWorkflowRun,
)
from depute.tasks.client.context import Context
from depute.tasks.client.delegator import Delegator
from depute.tasks.client.execution import Execution
from depute.tasks.client.session import Session
from depute.tasks.client.toolset import Toolset
from depute.tasks.client.turn import Turn
from depute.tasks.client.workflow_run import WorkflowRun
from depute.tasks.engine.subagents import Subagent
from depute.tasks.tools.replies import Reply
from depute.tasks.workflows.declarations import Workflow
from depute.tasks.workflows.graph import Goto

__all__ = [
    "Action",
    "AgentProcess",
    "Append",
    "Attempt",
    "AttemptCancelled",
    "AttemptFailed",
    "AttemptRecord",
    "Budget",
    "Checkpoint",
    "Collect",
    "CommandFailed",
    "Conflict",
    "Context",
    "ContinuationCause",
    "DailyUsage",
    "Delegator",
    "Denied",
    "Depute",
    "DeputeError",
    "Event",
    "Execution",
    "ExecutionRecord",
    "Goto",
    "HistoryPage",
    "InvalidInput",
    "Limit",
    "LimitExceeded",
    "Local",
    "Merge",
    "NotFound",
    "OutputPage",
    "Question",
    "RailRow",
    "Reply",
    "Result",
    "ResultExpired",
    "RetryAfter",
    "RunStatus",
    "Schedule",
    "Sequence",
    "Session",
    "StepFailed",
    "StoreUnavailable",
    "Subagent",
    "Sum",
    "SyncAttempt",
    "SyncContext",
    "SyncDepute",
    "SyncExecution",
    "SyncLocal",
    "SyncSession",
    "SyncToolset",
    "SyncTurn",
    "SyncWorkflowRun",
    "Toolset",
    "Turn",
    "TurnStopped",
    "ValueChanged",
    "Workflow",
    "WorkflowRun",
    "Worktree",
]

"""What users may say about a definition and about one delegation."""

import os
import random
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from depute.records.errors import InvalidInput, invalid
from depute.records.names import Name, PositiveSeconds, Seconds

DEFAULT_QUEUE = "depute"

Role = Literal["explore", "plan", "implement", "verify", "custom"]
Isolation = Literal["shared", "read_only", "worktree", "remote"]
Inheritance = Literal["none", "system_only", "full"]
Notify = Literal["wake", "inbox", "none"]
Errors = type[BaseException] | tuple[type[BaseException], ...]
# Lua writes a number back with 14 digits.
Count = Annotated[int, Field(ge=0, le=10**12)]
PositiveCount = Annotated[int, Field(ge=1, le=10**12)]

INHERITANCE: dict[Role, Inheritance] = {
    "explore": "system_only",
    "verify": "system_only",
    "plan": "full",
    "implement": "full",
    "custom": "none",
}
_MAX_SETUP_CHARACTERS = 16_384


class Fixed(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


Model = TypeVar("Model", bound=Fixed)


def parse_options(kind: type[Model], subject: str, given: Mapping[str, Any]) -> Model:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise invalid(f"bad option for {subject}", error, kind.model_fields) from None
    except TypeError as error:  # pydantic passes a dict to the constructor of a Budget or a Worktree
        raise InvalidInput(f"bad option for {subject}: {error!s:.200}") from None


class Options(Fixed):
    @classmethod
    def parse(cls, subject: str, given: Mapping[str, Any]) -> Self:
        return parse_options(cls, subject, given)


class Budget(Fixed):
    """Limits on what an attempt and its descendants may spend together."""

    turns: Count | None = None
    tokens: Count | None = None
    cost: float | None = Field(default=None, ge=0, le=10**12)
    milestone_failures: Count | None = None
    on_exceeded: Literal["fail", "ask"] = Field(default="fail", exclude_if=lambda value: value == "fail")
    """With "ask" the tree pauses at a limit, and its session is asked whether to grant the same again."""

    if not TYPE_CHECKING:  # which keeps the signature that pydantic derives

        def __init__(self, **limits):
            try:
                super().__init__(**limits)
            except ValidationError as error:
                raise invalid("bad budget", error, Budget.model_fields) from None


def amounts_of(*budgets: Budget) -> dict[str, float]:
    """The lowest of each of their limits."""
    amounts: dict[str, float] = {}
    for budget in budgets:
        for meter, amount in budget.model_dump(exclude_none=True, exclude={"on_exceeded"}).items():
            amounts[meter] = min(amount, amounts.get(meter, amount))
    return amounts


def _as_commands(setup: Any) -> Any:
    if not isinstance(setup, list | tuple) or not all(isinstance(argv, list | tuple) for argv in setup):
        raise ValueError("it is a list of commands, each a list of arguments, such as [['npm', 'ci']]")
    commands = [[os.fspath(word) if isinstance(word, os.PathLike) else word for word in argv] for argv in setup]
    if len(repr(commands)) > _MAX_SETUP_CHARACTERS:
        raise ValueError(f"it may have {_MAX_SETUP_CHARACTERS:,} characters; put the rest in a script")
    return commands


_Argv = Annotated[tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...], Field(min_length=1)]


class Worktree(Fixed):
    """Where an agent's own git worktree and branch begin: a folder of a repository on the worker, and a commit in it.

    With `snapshots` a replay first puts the files back as its last finished step left them. A `remote` of the
    repository gets those snapshots and the finished branch, so that other machines can go on. `setup` has commands to
    run after each fresh checkout.
    """

    repo: str = Field(min_length=1, max_length=4096, pattern=r"^[^\x00]+$")
    ref: str = Field(min_length=1, max_length=1024, pattern=r"^[^\x00]+$")
    snapshots: bool = Field(False, strict=True)
    remote: str | None = Field(None, max_length=1024, pattern=r"^[^\x00-\x20-][^\x00-\x1f]*$")
    setup: Annotated[tuple[_Argv, ...], BeforeValidator(_as_commands)] = ()

    def __init__(
        self,
        repo: str | os.PathLike[str],
        ref: str = "HEAD",
        *,
        snapshots: bool = False,
        remote: str | None = None,
        setup: Sequence[Sequence[str | os.PathLike[str]]] = (),
    ) -> None:
        folder = os.fspath(repo) if isinstance(repo, os.PathLike) else repo
        options = {"snapshots": snapshots or remote is not None, "remote": remote, "setup": setup}
        try:
            BaseModel.__init__(self, repo=folder, ref=ref, **options)
        except ValidationError as error:
            raise invalid("bad worktree", error) from None
        if remote and re.match(r"(?i)https?://[^/]*@|\w+://[^/:@]*:[^/]*@", remote):
            raise InvalidInput(
                "bad worktree: the URL of its remote has a password or a token, which would be stored; "
                "add it to each clone with `git remote add`, and pass its name"
            )


def has_options(worktree: Worktree | None) -> bool:
    """Whether it has more than format 1 knows of."""
    return worktree is not None and bool(worktree.snapshots or worktree.setup)


class Spending(Options):
    turns: int = Field(0, ge=0, le=10**12)
    tokens: int = Field(0, ge=0, le=10**12)
    cost: float = Field(0, ge=0, le=10**12)


def rate_interval(rate: str) -> float:
    """The seconds between two starts, for a rate in Celery's spelling."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?)(?:/([smh]))?", rate)
    if not match or not float(match[1]):
        raise ValueError("a rate is a positive count a second, minute or hour, such as '10/s', '100/m' or '5/h'")
    return {"s": 1, "m": 60, "h": 3600}[match[2] or "s"] / float(match[1])


def _check_rate(rate: str) -> str:
    rate_interval(rate)
    return rate


def backoff(retries_used: int) -> float:
    """The seconds before the next retry: doubling from half a second to a minute, with jitter."""
    return min(0.5 * 2.0 ** min(retries_used, 10), 60) * random.uniform(0.5, 1)


Capabilities = Annotated[list[Annotated[str, Field(min_length=1, max_length=512)]], Field(max_length=256)]


class Policy(Options):
    """How a definition's attempts are run."""

    version: Name = "1"
    queue: Name = DEFAULT_QUEUE
    timeout: PositiveSeconds | None = None
    retries: Count = 0
    retry_on: Errors = Field(default=Exception, exclude=True)
    recoveries: Count = 3
    concurrency: PositiveCount | None = None
    session_concurrency: PositiveCount | None = None
    rate: Annotated[str, AfterValidator(_check_rate)] | None = None
    role: Role = "custom"
    isolation: Isolation = "shared"
    inherit: Inheritance | None = None
    capabilities: Capabilities | None = None
    budget: Budget | None = None


class SubagentOptions(TypedDict, total=False):
    """`Policy` as keyword arguments."""

    version: str
    queue: str | None
    timeout: float | None
    retries: int
    retry_on: Errors
    recoveries: int
    concurrency: int | None
    session_concurrency: int | None
    rate: str | None
    role: Role
    isolation: Isolation
    inherit: Inheritance | None
    capabilities: Collection[str] | None
    budget: Budget | None


class Delegation(Options):
    """How one delegation differs from its definition."""

    key: Any = None
    agent_id: Any = None
    task_id: Any = None
    metadata: dict[str, Any] | None = None
    priority: int = Field(default=0, ge=-1000, le=1000)
    delay: Seconds | None = None
    timeout: PositiveSeconds | None = None
    budget: Budget | None = None
    capabilities: Capabilities | None = None
    worktree: Worktree | None = None
    notify: Notify = "wake"
    detach: bool = False


class ScheduleOptions(TypedDict, total=False):
    """What the attempts of a schedule may be given."""

    agent_id: str | None
    task_id: str | None
    metadata: Mapping[str, Any] | None
    priority: int
    timeout: float | None
    budget: Budget | None
    capabilities: Collection[str] | None
    worktree: Worktree | None
    notify: Notify


class DelegateOptions(ScheduleOptions, total=False):
    """`Delegation` as keyword arguments."""

    key: str | None
    delay: float | None
    detach: bool


class StepPolicy(Options):
    retries: Count = 0
    retry_on: Errors = Exception
    timeout: PositiveSeconds | None = None

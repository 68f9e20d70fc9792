"""Every default and limit. Each is an argument of `Depute`, or `DEPUTE_<NAME>` in the environment."""

import logging
import os
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, ValidationError, model_validator
from pydantic_core import from_json
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from depute.records.errors import invalid
from depute.records.names import Name, PositiveSeconds, Seconds

KIB, MIB, GIB = 2**10, 2**20, 2**30
DAY = 86_400
REDIS_SCHEMES = ("redis://", "rediss://", "unix://", "sentinel://", "sentinel+tls://", "cluster://", "cluster+tls://")
_BLOB_URL = re.compile(r"(s3|gs|az)://[\w.-]+(/[^?#]*)?|file:///[^?#]*")
_PUBLIC_URL = re.compile(r"(?i)https?://[^\s/?#@]+(/[^\s?#]*)?")
_PREFIX = "DEPUTE_"
_COMMAND_LINE_VARIABLES = ("APP", "LOG_JSON", "MCP_TOKEN", "READ_TOKEN", "TOKEN")
# Kubernetes sets these for each service whose name starts with "depute".
_SERVICE_LINK = re.compile(r"_(SERVICE_HOST|PORT)(_|$)")


def _as_names(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return from_json(given) if given.startswith('["') or given == "[]" else given.replace(",", " ").split()


_Variables = Annotated[tuple[Annotated[str, Field(pattern=r"^[^=\s]+$")], ...], NoDecode, BeforeValidator(_as_names)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, extra="forbid", frozen=True, use_attribute_docstrings=True
    )

    redis_url: str | None = Field(None, repr=False)
    """The store. Without it, the embedded Redis of the current project."""
    broker_url: str | None = Field(None, repr=False)
    """Celery's broker. Without it, the store's Redis."""
    credential_provider: Any = Field(None, repr=False)
    """What logs in to Redis with a token: a `redis.CredentialProvider`, or its `module:name`."""
    namespace: Name = "default"
    """Separates data in one Redis. It is no access control."""
    min_replicas: NonNegativeInt = 0
    """How many replicas must have a change before it is acknowledged or shown."""
    public_url: str | None = None
    """Where the world reaches `depute serve`. Callback URLs begin with it."""

    blob_url: str | None = None
    """The object store for large values. Without it, everything stays in Redis."""
    blob_threshold_bytes: int = Field(16 * KIB, ge=4 * KIB)
    """A value of this size or more goes to the object store."""
    blob_grace_seconds: Seconds = 3600
    """How long an object is kept once nothing uses it."""
    archive_seconds: Seconds = 300
    """How long a finished journal or output, or a transcript, is left alone before it is archived."""

    lease_seconds: PositiveSeconds = 10
    """How long a worker may be frozen or cut off before its attempts run elsewhere."""
    takeover_seconds: Seconds = 1
    """The same for a worker that has died, or whose connections alone have closed. With 0 only the lease counts."""
    sweep_seconds: PositiveSeconds = Field(default_factory=lambda known: min(1, known.get("lease_seconds", 10) / 10))
    """How often sweeps and heartbeats run: a tenth of the lease, and at most a second."""
    cancel_grace_seconds: Seconds = 5
    """How long cancelled code may clean up before it is fenced."""
    shutdown_grace_seconds: Seconds = 25
    """How long a stopping worker lets work finish before it hands the rest over."""
    unload_seconds: Seconds = 300
    """How long a waiting function stays in memory. After that it costs nothing, and is replayed."""
    loaded_attempts: PositiveInt = 50_000
    """While a worker has more attempts than this in memory, one that has waited for a second is unloaded."""
    stall_seconds: PositiveSeconds = 300
    """A worker whose event loop is blocked this long exits. One that native code holds this long loses its lease."""
    coalesce_seconds: Seconds = 0.05
    """How long a result waits for others to share its continuation."""
    slots: PositiveInt = 1000
    """How many attempts `depute worker` runs at once."""
    strict_replay: bool = False
    """Whether a worker fails an attempt whose replay diverges. Otherwise it warns, and goes on."""

    max_id_bytes: PositiveInt = 512
    """An id, a key or a step's name."""
    max_reason_bytes: PositiveInt = KIB
    """A cancellation's reason."""
    max_metadata_bytes: PositiveInt = 16 * KIB
    """An attempt's metadata, as JSON."""
    max_messages: PositiveInt = 32
    """Unread steering messages of one attempt."""
    max_signals: PositiveInt = 1000
    """Signals that one attempt has not received yet, and the names that it has callback URLs for."""
    max_queued_messages: PositiveInt = 100
    """Sent messages that wait for a reply in one session."""
    max_message_bytes: PositiveInt = 16 * KIB
    """A steering message, or a question's text."""
    max_value_bytes: PositiveInt = 8 * MIB
    """An input, a step's result, the entries of one `append` or a workflow's state, as JSON."""
    max_json_depth: PositiveInt = Field(64, le=128)
    """How deeply a value may nest."""
    inline_result_bytes: PositiveInt = 64 * KIB
    """A larger result becomes an artifact, and its record keeps a preview."""
    max_artifact_bytes: PositiveInt = 32 * MIB
    """One artifact."""
    artifact_quota_bytes: PositiveInt = GIB
    """All the artifacts of a namespace."""
    max_open_attempts: PositiveInt = 100_000
    """Live attempts of one session."""
    max_tree_depth: PositiveInt = 8
    """Levels of agents under a session."""
    max_descendants: PositiveInt = 5000
    """Descendants of one subagent."""
    max_idle_agents: PositiveInt = 10_000
    """Named agents of one session whose transcripts are kept after their records have expired."""
    max_continuations: PositiveInt = 100
    """Continuations in a row with no message, explicit turn or scheduled result."""
    max_schedules: PositiveInt = 100
    """Schedules that one session has made."""
    min_schedule_seconds: PositiveSeconds = 1
    """The shortest time between two ticks of a schedule."""
    max_journal_entries: PositiveInt = 50_000
    """Steps and other context calls in one scope."""
    max_nodes: PositiveInt = 1024
    """Nodes of one workflow."""
    max_fan_out: PositiveInt = 4096
    """Items of one node's `each`."""
    max_waves: PositiveInt = 100_000
    """Waves of one run."""
    max_history_page: PositiveInt = 1000
    """Checkpoints in one page of history."""
    max_events: PositiveInt = 1000
    """Events that a session keeps, at least."""
    max_deltas: int = Field(10_000, ge=4)
    """Deltas of streamed text that a session keeps."""
    max_delta_bytes: PositiveInt = MIB
    """The streamed text that a session keeps, and that one turn may stream."""
    max_executions: PositiveInt = 4096
    """Execution records of one session."""
    max_output_bytes: PositiveInt = MIB
    """The output that one execution record keeps."""
    max_session_output_bytes: PositiveInt = 16 * MIB
    """The output and screens of all of a session's execution records."""
    max_dropped_output_bytes: PositiveInt = 64 * MIB
    """The file on the worker that takes the head of a command's output, once its record drops that."""
    output_page_bytes: int = Field(16 * KIB, ge=4, le=64 * KIB)
    """A page of output, unless its reader asks for another size."""

    work_dir: Path = Path("~/.local/state/depute")
    """Where a worker keeps worktrees and dropped output."""
    worktree_wait_seconds: PositiveSeconds = 600
    """How long an attempt waits for a worker that can reach its worktree, before it fails."""
    secret_env: _Variables = ()
    """Environment variables whose values are redacted, whatever they are named."""
    plain_env: _Variables = ()
    """Environment variables whose values are not redacted, though they look like secrets."""

    delta_retention_seconds: Seconds = 3600
    """How long a turn's streamed text is kept after its last delta."""
    execution_retention_seconds: Seconds = DAY
    """How long an execution record is kept after it has finished."""
    retention_seconds: Seconds = DAY
    """How long content is kept after delivery."""
    failed_retention_seconds: Seconds | None = None
    """The same for a failed or cancelled attempt. Unset, it is `retention_seconds` if that is set, or else 7 days."""
    undelivered_retention_seconds: Seconds = 7 * DAY
    """How long content is kept if it is not delivered."""
    record_retention_seconds: Seconds = 7 * DAY
    """How long the bare record is kept after its content."""
    session_retention_seconds: PositiveSeconds = 90 * DAY
    """How long an idle session is kept."""
    usage_retention_seconds: Seconds = 90 * DAY
    """How long a day's usage is kept after that day."""

    def in_effect(self, name: str) -> Any:
        """A setting's value, with what stands in for it if it is unset."""
        if name == "failed_retention_seconds" and self.failed_retention_seconds is None:
            return self.retention_seconds if "retention_seconds" in self.model_fields_set else 7 * DAY
        return getattr(self, name)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.sweep_seconds > self.lease_seconds:
            raise ValueError("sweep_seconds must not be longer than lease_seconds")
        if self.redis_url and not self.redis_url.startswith(REDIS_SCHEMES):
            raise ValueError(f"redis_url must start with {' or '.join(REDIS_SCHEMES)}")
        if self.blob_url and not _BLOB_URL.fullmatch(self.blob_url):
            raise ValueError(
                "blob_url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER; "
                "credentials and options go in the provider's environment variables"
            )
        if self.public_url and not _PUBLIC_URL.fullmatch(self.public_url):
            raise ValueError("public_url must be like https://agents.example.com or https://example.com/depute")
        provider = self.credential_provider
        if isinstance(provider, type) or not (isinstance(provider, str | None) or hasattr(provider, "get_credentials")):
            raise ValueError("credential_provider must be an instance of redis.CredentialProvider, or its module:name")
        return self


SHARED = [
    name
    for name in Settings.model_fields
    if name.startswith(("max_", "min_schedule"))
    or name.endswith(("_bytes", "retention_seconds"))
    or name in ("cancel_grace_seconds", "coalesce_seconds", "worktree_wait_seconds")
    or name in ("archive_seconds", "blob_grace_seconds")
]
"""The limits and retention that workers publish. The other settings describe one process."""


def load_settings(**given: Any) -> Settings:
    """Arguments win over the environment. One that is None counts as not given."""
    for variable in list(os.environ):
        if variable.upper().startswith(_PREFIX):
            _warn_if_misspelt(variable)
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise invalid("bad setting", error, Settings.model_fields) from None


@cache  # once for each
def _warn_if_misspelt(variable: str) -> None:
    """A name that resembles none of Depute's is taken for the user's own."""
    name = variable.upper().removeprefix(_PREFIX)
    known = [*map(str.upper, Settings.model_fields), *_COMMAND_LINE_VARIABLES]
    if name in known or _SERVICE_LINK.search(variable):
        return
    if close := [one for one in known if f"_{name}_" in f"_{one}_"] or get_close_matches(name, known, 1, 0.7):
        logging.getLogger("depute").warning("%s is ignored; did you mean %s%s?", variable, _PREFIX, close[0])


def redact(url: str) -> str:
    """The URL without its passwords, wherever they stand and however badly they are escaped."""
    url = re.sub(r"(?is)(password=|[?&]\w*pas\w*=).*?(?=&[a-z_]+=|\Z)", r"\1***", url)
    return re.sub(r"(?s)(://[^:/@]*:|://(?=[^:/@]+@)).*@", r"\1***@", url)

# tools/generate.py writes this file from docs/openapi.json. Do not edit it.
"""What the runner answers with. A later runner may add values to any `Literal`."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

EntryKind = Literal[
    "file",
    "directory",
    "link",
    "other",
]

ErrorCode = Literal[
    "MALFORMED_JSON",
    "INVALID_REQUEST",
    "BODY_TOO_LARGE",
    "INPUT_TOO_LARGE",
    "REQUEST_TIMEOUT",
    "NOT_FOUND",
    "METHOD_NOT_ALLOWED",
    "UNKNOWN_CONNECTION",
    "CALLER_NOT_ALLOWED",
    "IMAGE_NOT_ALLOWED",
    "EGRESS_NOT_ALLOWED",
    "SECRET_NOT_ALLOWED",
    "CACHE_NOT_ALLOWED",
    "LIMIT_NOT_ALLOWED",
    "IDEMPOTENCY_CONFLICT",
    "CANCELLED",
    "STEP_FAILED",
    "STEP_TIMED_OUT",
    "OUT_OF_MEMORY",
    "WORKSPACE_FULL",
    "INVALID_RESULT",
    "RESULT_TOO_LARGE",
    "SIDECAR_NOT_READY",
    "SIDECAR_FAILED",
    "QUEUE_FULL",
    "IMAGE_UNAVAILABLE",
    "SANDBOX_FAILED",
    "CHECKOUT_FAILED",
    "SECRET_UNAVAILABLE",
    "DOCKER_UNAVAILABLE",
    "STORAGE_FAILED",
    "SHUTTING_DOWN",
    "INTERRUPTED",
    "CREDENTIAL_NOT_ALLOWED",
    "REQUEST_NOT_ALLOWED",
    "SERVER_FAILED",
    "PATCH_MISMATCH",
    "PATCH_NOT_PUSHABLE",
    "SESSION_NOT_ALLOWED",
    "TERMINAL_NOT_ALLOWED",
    "SESSION_CLOSED",
    "NO_CHECKOUT",
    "DIFF_FAILED",
    "INPUT_CLOSED",
    "FILE_NOT_FOUND",
    "FILE_NOT_PERMITTED",
    "IS_A_DIRECTORY",
    "NOT_A_DIRECTORY",
    "FILE_FAILED",
    "SERVICE_FAILED",
    "APPROVAL_REQUIRED",
    "INTERNAL",
]

JobKind = Literal[
    "shell",
    "containerStep",
]

JobState = Literal[
    "queued",
    "running",
    "passed",
    "failed",
    "cancelled",
]

Network = Literal[
    "none",
    "egress",
]

Phase = Literal[
    "queue",
    "prepare",
    "run",
    "collect",
    "push",
]

SessionEnd = Literal[
    "closed",
    "idle",
    "expired",
]

Stream = Literal[
    "stdout",
    "stderr",
]

Transport = Literal[
    "stdout",
    "ndjson",
    "sidecar",
]


@dataclass(frozen=True, kw_only=True)
class ErrorInfo:
    """A request that was refused, or a job that could not give a result."""

    artifact_id: str | None = None
    """The stored log, when the step printed anything."""
    artifact_notes: list[str] = field(default_factory=list)
    """For people: which matches of `artifacts` were not kept and why, and which globs had none."""
    artifacts: list[KeptFile] = field(default_factory=list)
    """The files that matched `artifacts`, sorted by path."""
    base_sha: str | None = None
    """The commit that was checked out, when the step got that far."""
    code: ErrorCode
    """For programs. A code keeps its meaning in every release."""
    egress: Egress | None = None
    """What the step reached and was refused, when it ran."""
    exit_code: int | None = None
    """A container step's exit code, with the same meanings as a shell step's."""
    job_id: str | None = None
    """The job, when the request got as far as becoming one."""
    message: str
    """For people: the cause and, where there is one, the remedy."""
    retryable: bool
    """The same request may succeed later."""
    usage: Usage | None = None
    """What the step consumed, when it ran."""


@dataclass(frozen=True, kw_only=True)
class CacheCopy:
    """One branch's copy of a cache."""

    base: bool
    """Whether `branch` was the connection's base branch."""
    branch: str
    """The branch of the step that wrote it."""
    bytes: int
    """Its size on disk."""
    connection: str
    """The connection that it belongs to."""
    job_id: str
    """The job that wrote it."""
    name: str
    """The cache's name."""
    saved_at: datetime
    """When it was written."""
    team: str
    """The team of its connection."""
    used_at: datetime
    """When it was last written or read."""


@dataclass(frozen=True, kw_only=True)
class CacheList:
    """Copies of caches, the last used first."""

    caches: list[CacheCopy]
    """All that match."""


@dataclass(frozen=True, kw_only=True)
class CacheOrigin:
    """The step that wrote a copy."""

    branch: str
    """The branch that it ran on."""
    job_id: str
    """Its job."""


@dataclass(frozen=True, kw_only=True)
class CacheUse:
    """What became of a shell step's cache."""

    bytes: int | None = None
    """The size of the copy that was saved."""
    name: str
    """The cache's name, in lower case."""
    reason: str | None = None
    """Why a copy could not be restored, or why none was saved."""
    restore_ms: float
    """Milliseconds spent on restoring."""
    restored_from: CacheOrigin | None = None
    """The step that saved the copy which was restored. Absent when `HOME` started empty."""
    save_ms: float
    """Milliseconds spent on checking and saving."""
    saved: bool
    """Whether the step's `HOME` was saved as its branch's copy of the cache."""


@dataclass(frozen=True, kw_only=True)
class Caller:
    """The process at the other end of the socket, as the kernel names it."""

    gid: int
    """Its primary group."""
    pid: int
    """Its process id, or 0 if the runner cannot see the process."""
    uid: int
    """Its user."""


@dataclass(frozen=True, kw_only=True)
class CancelledJobs:
    """The ids of a team's jobs that had not ended when they were all cancelled."""

    cancelled: list[str]
    """Those that were stopped."""
    ended_otherwise: list[str]
    """Those whose command had already ended. One that had begun to push may have pushed."""


@dataclass(frozen=True, kw_only=True)
class CommandList:
    """The commands of a session, oldest first."""

    commands: list[SessionCommand]
    """All that run, and the last 100 that have ended."""


@dataclass(frozen=True, kw_only=True)
class ConnectionView:
    """A repository that steps can name."""

    base_branch: str | None = None
    """Where new branches start; null for the remote's HEAD."""
    opens_pull_requests: bool = False
    """It has a forge, so a step may ask for a pull request."""
    protected_paths: list[str] = field(default_factory=list)
    """Paths that its steps may not change, besides those of the team."""
    push_branches: list[str] | None = None
    """If present, a branch must match one of these as well as the team's."""
    signs_commits: bool = False
    """Its commits are signed, and have provenance."""
    team: str
    """The team whose rules apply."""


@dataclass(frozen=True, kw_only=True)
class ContainerOutput:
    """The answer to a container step that succeeded."""

    artifact_id: str | None = None
    """The stored log, when the step printed anything."""
    artifact_notes: list[str] = field(default_factory=list)
    """For people: which matches of `artifacts` were not kept and why, and which globs had none."""
    artifacts: list[KeptFile] = field(default_factory=list)
    """The files that matched `artifacts`, sorted by path."""
    base_sha: str | None = None
    """The commit that was checked out. Absent if there was no checkout, or the repository is
    empty."""
    egress: Egress
    """What the step reached, and what it was refused."""
    events: list[Any] | None = None
    """With the `ndjson` transport, every line that the step printed."""
    job_id: str
    """The job's record."""
    left_out: list[str] = field(default_factory=list)
    """Submodules and LFS files whose content the checkout did not have: the first 200 paths, and
    then an entry that counts the rest."""
    result: Any
    """The step's result."""
    usage: Usage
    """What the step consumed."""


@dataclass(frozen=True, kw_only=True)
class Directory:
    """What is in one of a session's directories."""

    entries: list[DirectoryEntry]
    """Its entries, sorted by name."""
    truncated: bool = False
    """It has more than 10,000 entries, and the others are left out."""


@dataclass(frozen=True, kw_only=True)
class DirectoryEntry:
    """One name in a directory."""

    bytes: int
    """Its size."""
    kind: EntryKind
    """What it is. A link is not followed."""
    name: str
    """The name. Bytes that are not UTF-8 become U+FFFD."""


@dataclass(frozen=True, kw_only=True)
class Egress:
    """The hosts that a step reached, and those that it was refused."""

    reached: list[Reached]
    """Hosts that it connected to."""
    refused: list[Refused]
    """Lookups, connections and requests that were turned down."""


@dataclass(frozen=True, kw_only=True)
class Health:
    """A runner that can take steps. One that cannot answers with an error."""

    backend: str | None = None
    """What makes its sandboxes: `native` or `docker`."""
    backend_reason: str | None = None
    """For people: why it has that backend."""
    disk_limit: str | None = None
    """What holds a step to the limit on its workspace: `kernel` or `polled`."""
    disk_limit_reason: str | None = None
    """For people: why the limit is enforced that way."""
    docker_version: str
    """The Docker engine's version. It is empty if the backend is native."""
    policy_stale: bool = False
    """The last reload failed, so the policy in force is older than its file."""
    runner_id: str
    """The id that names its cgroups, or is the `dev.sandstep.runner` label of its Docker
    objects."""
    running: int
    """Jobs under way, without the sessions."""
    sessions: int | None = None
    """Sessions under way."""
    slots: int | None = None
    """The most jobs that run at once."""
    status: str
    """Always `ok`."""
    version: str
    """The runner's version."""
    waiting: int
    """Jobs waiting for a slot."""
    warm_sandboxes: int
    """Started sandboxes that wait for a step."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """One request to run a step, and what became of it."""

    approvals: list[VerifiedApproval] = field(default_factory=list)
    """The signatures by which the runner verified `approver`."""
    approver: str | None = None
    """Who approved that patch. Without `approvals`, this is only the caller's word."""
    artifact_id: str | None = None
    """The stored log."""
    backend: str | None = None
    """The runner's backend: `native` or `docker`. Release 0.1.0 had only Docker, and stored
    none."""
    base_sha: str | None = None
    """The commit that was checked out, once there is a checkout."""
    branch: str | None = None
    """The branch, if there was a checkout."""
    cache: str | None = None
    """The cache that the step named."""
    caller: Caller
    """Who asked."""
    cancelled_by: Caller | None = None
    """Who cancelled it."""
    command: str | None = None
    """The command, if there was one, with the step's secrets masked."""
    commit_of: str | None = None
    """The session whose changes this job commits. This job then runs no command."""
    committed_sha: str | None = None
    """The commit that was pushed. It is recorded before any pull request is opened."""
    connection: str
    """The connection that the request named."""
    cpus: float | None = None
    """Its CPU limit."""
    created_at: datetime
    """When the request arrived."""
    credentials: list[str] = field(default_factory=list)
    """The names of the credentials that the step may use."""
    error: ErrorInfo | None = None
    """Why there is no result. Lists leave it out."""
    finished_at: datetime | None = None
    """When the job ended."""
    from_job: str | None = None
    """The job at whose commit and patch this session started."""
    history: int | Literal["full"] | None = None
    """The request's `history`."""
    id: str
    """Unique, and ordered by time."""
    idempotency_key: str | None = None
    """The request's `Idempotency-Key`."""
    image: str
    """The image as the request named it."""
    image_digests: list[str] = field(default_factory=list)
    """Its `repository@digest` names. An image that was never pulled or pushed may have none."""
    image_id: str | None = None
    """The id of the image that ran."""
    kind: JobKind
    """The kind of step."""
    labels: dict[str, str] = field(default_factory=dict)
    """The request's labels."""
    lfs: bool = False
    """The request asked for the content of Git LFS files."""
    memory: str | None = None
    """Its memory limit. A record of release 0.1.0 has none of this and the next two."""
    network: Network | None = None
    """What it could reach."""
    patch_artifact_id: str | None = None
    """The stored patch."""
    patch_sha256: str | None = None
    """The SHA-256 of the stored patch, or of the patch that this job pushes."""
    phase: Phase | None = None
    """What it is doing, until it ends."""
    pinned_image: str | None = None
    """The image that a pin of the policy put in its place."""
    policy_hash: str
    """The SHA-256 of the policy file that admitted it."""
    push: bool | None = None
    """Whether its changes were to be pushed, or only stored. A container step has none."""
    push_of: str | None = None
    """The job whose stored patch this job pushes. This job then runs no command."""
    ref: str | None = None
    """The request's `ref`."""
    result: Any | None = None
    """The step's answer: a `ShellOutput` or a `ContainerOutput`. Lists leave it out."""
    secrets: list[str] = field(default_factory=list)
    """The names of the secrets that the step was given."""
    services: list[ServiceRecord] = field(default_factory=list)
    """The servers that ran beside the step."""
    session: bool = False
    """The job is a session. Its commands are in the audit log."""
    state: JobState
    """Whether it waits, runs or has ended."""
    submodules: list[str] | None = None
    """Set if the request asked for submodules: the connections that they came from, once there is a
    checkout."""
    team: str
    """The team whose rules applied."""
    traceparent: str | None = None
    """The request's `traceparent` header, if it was valid."""
    variables: list[str] = field(default_factory=list)
    """The names of the variables that the request set."""


@dataclass(frozen=True, kw_only=True)
class JobList:
    """Jobs, newest first."""

    damaged: list[str] = field(default_factory=list)
    """The ids of up to 100 jobs that are left out because their records are damaged."""
    jobs: list[Job]
    """At most `limit` of them."""


@dataclass(frozen=True, kw_only=True)
class KeptFile:
    """A file that matched a step's `artifacts`, and was kept."""

    artifact_id: str
    """What `GET /v1/artifacts/{id}` takes."""
    bytes: int
    """The size of the stored copy, in which the step's secrets are masked."""
    path: str
    """Its path from the working directory. The step chose it."""
    sha256: str
    """The SHA-256 of the stored copy, in hex."""


@dataclass(frozen=True, kw_only=True)
class PhaseTimes:
    """Milliseconds spent in each phase of a job."""

    collect_ms: float
    """Finding what changed."""
    prepare_ms: float
    """Getting the image, the sandbox and the checkout."""
    push_ms: float
    """Committing and pushing."""
    queue_ms: float
    """Waiting for a free slot."""
    run_ms: float
    """Running the command."""


@dataclass(frozen=True, kw_only=True)
class PolicyView:
    """The policy in force, as far as it concerns the caller. It holds no URL and no credential."""

    connections: dict[str, ConnectionView]
    """Connections by name."""
    hash: str
    """SHA-256 of the policy file."""
    teams: dict[str, TeamView]
    """Teams by name."""


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    """An open pull request, which GitLab calls a merge request."""

    number: int
    """Its number in the repository."""
    url: str
    """Its page on the forge."""


@dataclass(frozen=True, kw_only=True)
class Reached:
    """Traffic with one host and port."""

    bytes_received: int
    """Bytes from the host to the step."""
    bytes_sent: int
    """Bytes from the step to the host."""
    connections: int
    """How many connections were made."""
    host: str
    """A name, or a literal address."""
    port: int
    """The TCP port."""


@dataclass(frozen=True, kw_only=True)
class Refused:
    """Refusals of one host for one reason."""

    count: int
    """How often it happened."""
    host: str
    """A name, or a literal address."""
    port: int | None = None
    """The TCP port; absent for a lookup."""
    reason: str
    """A stable code for the cause."""
    request: str | None = None
    """The method and the path, without the query, if it was an HTTP request that was refused."""


@dataclass(frozen=True, kw_only=True)
class ServiceRecord:
    """What a job's record and the audit log say about a service."""

    command: str | None = None
    """Its command, if it had one, with the step's secrets masked."""
    image: str
    """The image as the request named it."""
    image_digests: list[str] = field(default_factory=list)
    """That image's `repository@digest` names."""
    image_id: str | None = None
    """The id of the image that ran."""
    name: str
    """Its host name in the step."""
    pinned_image: str | None = None
    """The image that a pin of the policy put in its place."""
    port: int
    """Its TCP port."""


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """A session that is open."""

    base_sha: str | None = None
    """The commit that its changes are compared with: the one checked out, or the last one
    pushed."""
    branch: str | None = None
    """Its branch, if it has a checkout."""
    connection: str
    """The connection that the request named."""
    expires_at: datetime
    """It ends at this time, however much it is used."""
    idle_timeout_ms: int
    """It ends when nobody has used it for this long."""
    image: str
    """The image as the request named it."""
    image_id: str
    """The id of the image that runs."""
    labels: dict[str, str] = field(default_factory=dict)
    """The request's labels."""
    left_out: list[str] = field(default_factory=list)
    """Submodules and LFS files whose content the checkout does not have: the first 200 paths, and
    then an entry that counts the rest."""
    notes: list[str] = field(default_factory=list)
    """For people: how the session differs from what was asked for."""
    session_id: str
    """It is also the id of the session's job."""
    working_directory: str
    """Where commands start, and what a relative path starts from."""


@dataclass(frozen=True, kw_only=True)
class SessionCommand:
    """A command of a session, and how it ended if it has."""

    command: str
    """The first 200 characters of the command, with the session's secrets masked."""
    command_id: int
    """A session's commands are numbered from 1."""
    dropped_bytes: int | None = None
    """How much of its output is missing from `stdout` and `stderr`, or no longer kept."""
    duration_ms: float | None = None
    """How long it ran."""
    exit_code: int | None = None
    """Its exit code once it has ended, or 128 plus the signal that ended it. The runner's own: 124
    for a timeout, 125 if it was lost, 126 if it could not be started, 127 if it was not found."""
    oom_killed: bool = False
    """It failed, and the kernel killed a process of the session at the memory limit while it
    ran."""
    refused: list[Refused] = field(default_factory=list)
    """The lookups, connections and requests that the session was refused while it ran."""
    running: bool
    """It has not ended."""
    signal: str | None = None
    """The signal that ended it, such as `SIGKILL`."""
    start_error: str | None = None
    """Why it could not be started, such as `EACCES`. Its stderr has a sentence on that."""
    started_at: datetime
    """When it started."""
    stderr: str
    """The same for its standard error."""
    stdout: str
    """Its output so far, with secrets masked. Bytes that are not UTF-8 become U+FFFD. It is empty
    in a list, and in the last line of a stream."""
    timed_out: bool
    """The runner killed it at its time limit."""


@dataclass(frozen=True, kw_only=True)
class SessionList:
    """Open sessions, newest first."""

    sessions: list[SessionInfo]
    """All that the caller may use."""


@dataclass(frozen=True, kw_only=True)
class ShellOutput:
    """The answer to a shell step, whether it passed or not."""

    artifact_id: str | None = None
    """The stored log, when the step printed anything."""
    artifact_notes: list[str] = field(default_factory=list)
    """For people: which matches of `artifacts` were not kept and why, and which globs had none."""
    artifacts: list[KeptFile] = field(default_factory=list)
    """The files that matched `artifacts`, sorted by path."""
    base_sha: str | None = None
    """The commit that was checked out. Absent if there was no checkout, or the repository is
    empty."""
    cache: CacheUse | None = None
    """What became of the cache, if the step named one and ran."""
    committed_sha: str | None = None
    """The commit that was pushed."""
    egress: Egress
    """What the step reached, and what it was refused."""
    exit_code: int
    """The command's exit code, or 128 plus the signal that ended it. The runner's own: 124 for a
    timeout, 125 when the container could not run, 126 for a refused image."""
    files_changed: list[str]
    """The paths that the step added, changed or deleted. Empty when the command failed."""
    job_id: str
    """The job's record."""
    left_out: list[str] = field(default_factory=list)
    """Submodules and LFS files whose content the checkout did not have: the first 200 paths, and
    then an entry that counts the rest."""
    not_committed: list[str] = field(default_factory=list)
    """The changed paths that `paths` or `tracked_only` left out of the commit and the patch: 200 of
    them, and then an entry that counts the rest."""
    not_updated: list[str] = field(default_factory=list)
    """After a session's commit was rebased: the paths that others had changed, and that the session
    could not be given. No commit changes them until the session has their version."""
    oom_killed: bool = False
    """The kernel killed a process of the step at its memory limit."""
    passed: bool
    """The command exited with one of `pass_exit_codes`, there is no `result_error`, its changes
    were persisted, and any pull request is open."""
    patch_artifact_id: str | None = None
    """The stored patch, when there were changes that were not pushed."""
    patch_sha256: str | None = None
    """The SHA-256 of that patch, in hex. `POST /v1/jobs/{id}/push` takes it."""
    persisted: bool
    """False only when the changes could not be pushed or the image was refused."""
    provenance_artifact_id: str | None = None
    """The signed statement of how that commit was made, if the connection has a signing key."""
    pull_request: PullRequest | None = None
    """The pull request that was opened or updated."""
    rebased: bool = False
    """The branch moved during the step, and the commit sits on its new tip."""
    refused_by_policy: bool = False
    """The policy refused the step's image, its changes or its pull request."""
    result: Any | None = None
    """The JSON that the command wrote to the file `$SANDSTEP_OUTPUT`, with secrets masked."""
    result_error: str | None = None
    """Why there is no `result`, although the command wrote that file."""
    retryable: bool = False
    """The step failed for an outside cause that may be temporary: a pull, a lost container, a push
    or a pull request. A repeat under the same idempotency key is then another try."""
    session_end: SessionEnd | None = None
    """In the result of a session's own job: why the session ended."""
    signal: str | None = None
    """The signal that ended the command, such as `SIGKILL`."""
    summary: str
    """One sentence on what happened, then the end of the output if the step failed."""
    timed_out: bool = False
    """The runner stopped the command at its time limit."""
    usage: Usage
    """What the step consumed."""


@dataclass(frozen=True, kw_only=True)
class TeamView:
    """What a team may do."""

    caches: bool = False
    """Its shell steps may name a cache."""
    credentials: list[str] = field(default_factory=list)
    """The names of its credentials."""
    debug_shell: bool = False
    """Its sessions may have a terminal."""
    egress: list[str] | None = None
    """Its egress allowlist; null for no egress, and empty for every public host."""
    egress_mode: str | None = None
    """`enforce`, `audit` or `off`; null for no egress."""
    images: list[str] = field(default_factory=list)
    """The images that it may run, built-in ones included."""
    max_memory: str | None = None
    """The most memory that a step may ask for; null for any."""
    max_millicpus: int | None = None
    """The most `cpus` that a step may ask for, in thousandths of a core."""
    max_sessions: int | None = None
    """How many sessions it may have open."""
    max_timeout_ms: int | None = None
    """The longest time for which a step may run."""
    pins: dict[str, str] = field(default_factory=dict)
    """What really runs when a step names one of these images."""
    private_ranges: list[str] = field(default_factory=list)
    """Non-public addresses that an allowed name may resolve to."""
    protected_paths: list[str] = field(default_factory=list)
    """Paths that its steps may not change."""
    push_branches: list[str] | None = None
    """Branches that it may push to; null for any."""
    requests: dict[str, list[str]] = field(default_factory=dict)
    """Its request rules, by the hosts that they limit."""
    require_digest: bool = False
    """An image must be named or pinned by digest."""
    secrets: list[str] = field(default_factory=list)
    """The names of its secrets."""
    session_idle_timeout_ms: int | None = None
    """The longest `idle_timeout_ms` of a session."""
    session_lifetime_ms: int | None = None
    """The longest `lifetime_ms` of a session."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a step consumed. A figure that the kernel does not give is null."""

    cpu_time_ms: float | None = None
    """User and system time of the step's processes."""
    peak_memory_bytes: int | None = None
    """The sandbox's highest memory use, page cache and `/tmp` included."""
    phases: PhaseTimes
    """Wall-clock time per phase."""
    warm: bool
    """A started sandbox was waiting for the step."""


@dataclass(frozen=True, kw_only=True)
class VerifiedApproval:
    """An approval of a push, whose signature the runner has verified."""

    approver: str
    """The signer's name in the team's `approvers_file`."""
    key: str
    """The fingerprint of the signer's key."""
    signature: str
    """The armoured signature, with which anyone can repeat the check."""


@dataclass(frozen=True, kw_only=True)
class Written:
    """The answer to a request that sent bytes into a session."""

    bytes: int
    """How many there were."""

# tools/generate.py writes this file from docs/openapi.json. Do not edit it.
"""The keyword arguments of each request. `None` is the same as leaving one out."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

from .models import JobState, Network, Transport


class PullRequestFields(TypedDict, total=False):
    """The pull request that a branch should have."""

    base: str | None
    """The branch to merge into. A new pull request has the connection's base branch by default."""
    body: str | None
    """The description. Without it, a pull request that exists keeps its own."""
    draft: bool | None
    """Whether it is a draft. Without this, a new one is not, and one that exists stays as it is."""
    labels: Sequence[str] | None
    """Labels to add to those that it has."""
    title: Required[str]
    """One line."""


class Service(TypedDict, total=False):
    """A server that only its step can reach, as `name:port`. It has no network of its own."""

    command: str | None
    """Run by `sh -c`. Without it, the image's entrypoint runs."""
    env: Mapping[str, str] | None
    """Variables for the server, on top of the image's."""
    image: Required[str]
    """The image to run, which the team must be allowed."""
    memory: str | None
    """Its memory limit, such as `1g`. `512m` by default."""
    name: Required[str]
    """Its host name in the step: letters, digits, `-` and `_`, beginning with a letter."""
    port: Required[int]
    """The TCP port on which it listens."""
    ready_timeout_ms: int | None
    """How long it may take to accept a connection. 60000 by default."""


class Sidecar(TypedDict, total=False):
    """Where a sidecar listens."""

    port: Required[int]
    """Its TCP port inside the sandbox."""
    readiness_path: str | None
    """Polled with GET until it answers 2xx. The request path by default."""
    ready_timeout_ms: int | None
    """How long it may take to get ready. 30000 by default."""
    request_path: str | None
    """Where the inputs are posted. `/` by default."""


class TerminalSize(TypedDict, total=False):
    """The size of a terminal, in characters."""

    columns: Required[int]
    """Its width."""
    rows: Required[int]
    """Its height."""


class JobQuery(TypedDict, total=False):
    """List jobs, newest first."""

    limit: int | None
    """How many, from 1 to 1000. 100 by default."""
    before: str | None
    """Only jobs older than the one with this id. Give a page's last id to get the next page."""
    state: JobState | None
    """Only jobs in this state."""
    connection: str | None
    """Only jobs on this connection."""
    branch: str | None
    """Only jobs on this branch."""
    label: str | None
    """Only jobs with this label: `NAME=VALUE`, or `NAME` for any value."""
    key: str | None
    """Only jobs whose request had this `Idempotency-Key`."""
    id_prefix: str | None
    """Only jobs whose id starts with this."""


class CommitRequest(TypedDict, total=False):
    """Commits what a session has changed since its last commit."""

    expected_sha: str | None
    """Push only if the branch is at this commit. It replaces what the session expects."""
    message: str | None
    """The commit message. The session's by default."""
    pull_request: PullRequestFields | None
    """The pull request to open or update after the push. The session's by default."""
    push: bool | None
    """With `false`, the changes are stored as a patch for `POST /v1/jobs/{id}/push`, and stay
    uncommitted in the session."""


class ContainerRequest(TypedDict, total=False):
    """Runs an image that takes JSON and answers with JSON."""

    artifacts: Sequence[str] | None
    """Globs of files to keep, from the working directory. They are kept after a failure too."""
    checkout: str | None
    """A branch, a tag or a commit's full id, to check out at `/workspace/repo`. Changes to it are
    thrown away."""
    checkout_fallback: bool | None
    """With `true`, a `checkout` that names a branch which does not exist gives the base branch. By
    default it is refused."""
    command: str | None
    """Run by `sh -c` in `/workspace`. Without it, the image's entrypoint runs."""
    connection: Required[str]
    """A connection in the runner's policy. Its team's rules apply."""
    cpus: float | None
    """A CPU limit, up to the team's `max_cpus`. 1 by default."""
    credentials: Sequence[str] | None
    """Credentials of the team. The variable of each name holds a placeholder, which the runner
    replaces with the key in requests to the credential's hosts."""
    env: Mapping[str, str] | None
    """Variables for the command, on top of the image's."""
    history: int | Literal["full"] | None
    """How much history git has inside the checkout. 50 commits by default."""
    image: Required[str]
    """The image to run, which the team must be allowed."""
    input_file: bool | None
    """Also deliver the inputs as a read-only file, named by `CONTAINER_STEP_INPUT_FILE`."""
    inputs: Any | None
    """An object, delivered in `CONTAINER_STEP_INPUT`. `{}` by default."""
    labels: Mapping[str, str] | None
    """The caller's own notes, kept in the job's record."""
    lfs: bool | None
    """With `true`, Git LFS files have their content, and changed ones are uploaded."""
    memory: str | None
    """A memory limit as Docker writes it, such as `1g`. `512m` by default."""
    network: Network | None
    """`none` by default, but a sidecar that leaves it out has its team's egress."""
    ref: str | None
    """What to check out: a commit's full id, a branch, a tag, or a full ref such as
    `refs/pull/7/head`. The changes still go to `branch`."""
    secrets: Sequence[str] | None
    """Secrets of the team, each delivered as the variable of its name."""
    services: Sequence[Service] | None
    """Servers that run beside the step, each in a sandbox of its own."""
    sidecar: Sidecar | None
    """Required by the `sidecar` transport."""
    submodules: bool | None
    """With `true`, the checkout has its submodules. Each must be a connection of the same team."""
    timeout_ms: int | None
    """Wall-clock limit of the command, or of a sidecar's request. 600000 by default. The team's
    `max_timeout` bounds it."""
    transport: Transport | None
    """`stdout` by default."""


class ExecOptions(TypedDict, total=False):
    """Runs a command in a session. It needs either `command` or `argv`."""

    background: bool | None
    """With `true`, the answer comes at once, and the command goes on when the caller hangs up."""
    cwd: str | None
    """Where it starts. The session's working directory by default."""
    env: Mapping[str, str] | None
    """Variables on top of the session's, for this command alone."""
    open_stdin: bool | None
    """With `true`, stdin stays open, and takes any bytes through the command's `stdin` route."""
    stdin: str | None
    """Text for its stdin. Without this, `open_stdin` or `terminal`, stdin is `/dev/null`."""
    terminal: TerminalSize | None
    """Gives the command a terminal of this size. All of its output is then `stdout`."""
    timeout_ms: int | None
    """After this long, the command and its children are killed. The session's `timeout_ms` by
    default, but a background command or a terminal has none."""


class PushRequest(TypedDict, total=False):
    """Pushes the stored patch of a job. No command runs."""

    approvals: Sequence[str] | None
    """SSH signatures of this push by different approvers, as `ssh-keygen -Y sign` writes them. A
    team with an `approvers_file` needs at least one. For any other team they are not checked."""
    approver: str | None
    """Who approved the patch, for the audit log and the provenance. The runner takes the caller's
    word for it. If it has verified `approvals`, their signers take this name's place."""
    branch: str | None
    """The branch to push to. The step's own by default."""
    confirm_push: bool | None
    """As for a shell step."""
    expected_sha: str | None
    """Push only if the branch is at this commit. The step's own by default, on the step's
    branch."""
    labels: Mapping[str, str] | None
    """The caller's own notes, kept in the job's record."""
    message: str | None
    """The commit message. The step's own by default."""
    patch_sha256: Required[str]
    """The SHA-256 of the patch that was approved, in hex."""
    pull_request: PullRequestFields | None
    """The pull request to open or update. The step's own by default, if it asked for one."""


class SessionRequest(TypedDict, total=False):
    """Opens a sandbox that runs command after command. `connection` and `image` are required,
    unless `from_job` gives them. `timeout_ms` is the default for its commands."""

    artifacts: Sequence[str] | None
    """Globs of files to keep, from the working directory. They are kept after a failure too."""
    branch: str | None
    """The branch to check out at `/workspace/repo`, and to push to. With neither this nor a `ref`,
    the session has no checkout."""
    cache: str | None
    """Restores `HOME` from this cache, and saves it when the session is closed."""
    connection: str | None
    """A connection in the runner's policy. Its team's rules apply."""
    cpus: float | None
    """A CPU limit, up to the team's `max_cpus`. 1 by default."""
    credentials: Sequence[str] | None
    """Credentials of the team. The variable of each name holds a placeholder, which the runner
    replaces with the key in requests to the credential's hosts."""
    env: Mapping[str, str] | None
    """Variables for the command, on top of the image's."""
    expected_sha: str | None
    """Its first commit is pushed only if the branch is still at this commit, and each later one
    only if the branch is at the session's last."""
    from_job: str | None
    """A job that has ended. The session starts at that job's commit, with its patch applied. The
    job's connection, image, branch, limits, network, secrets, credentials and kind of checkout are
    the defaults."""
    history: int | Literal["full"] | None
    """How much history git has inside the checkout. 50 commits by default."""
    idle_timeout_ms: int | None
    """The session ends when nobody has used it for this long. The team's limit by default."""
    image: str | None
    """The image to run, which the team must be allowed."""
    labels: Mapping[str, str] | None
    """The caller's own notes, kept in the job's record."""
    lfs: bool | None
    """With `true`, Git LFS files have their content, and changed ones are uploaded."""
    lifetime_ms: int | None
    """The session ends this long after it has opened. The team's limit by default."""
    memory: str | None
    """A memory limit as Docker writes it, such as `1g`. `512m` by default."""
    message: str | None
    """The default for the `message` of its commits."""
    network: Network | None
    """`none` by default, but a sidecar that leaves it out has its team's egress."""
    paths: Sequence[str] | None
    """Globs from the repository's root. Only the changes that match one are committed or kept."""
    pull_request: PullRequestFields | None
    """The default for the `pull_request` of its commits."""
    push: bool | None
    """The default for the `push` of its commits."""
    ref: str | None
    """What to check out: a commit's full id, a branch, a tag, or a full ref such as
    `refs/pull/7/head`. The changes still go to `branch`."""
    secrets: Sequence[str] | None
    """Secrets of the team, each delivered as the variable of its name."""
    services: Sequence[Service] | None
    """Servers that run beside the step, each in a sandbox of its own."""
    submodules: bool | None
    """With `true`, the checkout has its submodules. Each must be a connection of the same team."""
    timeout_ms: int | None
    """Wall-clock limit of the command, or of a sidecar's request. 600000 by default. The team's
    `max_timeout` bounds it."""
    tracked_only: bool | None
    """With `true`, only changes to files that are in the repository are committed or kept."""
    with_patch: bool | None
    """With `false`, the patch of `from_job` is not applied."""


class ShellRequest(TypedDict, total=False):
    """Runs a command in a checkout, then commits and pushes what it changed."""

    artifacts: Sequence[str] | None
    """Globs of files to keep, from the working directory. They are kept after a failure too."""
    branch: str | None
    """The branch to check out and push to. If it is new, it starts from the base branch, and must
    not have the name of a tag or a commit. A step that has a `ref` may leave it out, and then only
    stores its changes as a patch."""
    cache: str | None
    """Keeps `HOME` under this name for later steps of the connection. The team needs `caches =
    true`."""
    command: Required[str]
    """Run by `sh -c` in `/workspace/repo`. Its limit is in bytes."""
    commit_key: str | None
    """At most one commit lands for all the requests that have this key. The `Idempotency-Key` by
    default."""
    confirm_push: bool | None
    """With `true`, the job pushes only once its `confirm_push` event has been answered."""
    connection: Required[str]
    """A connection in the runner's policy. Its team's rules apply."""
    cpus: float | None
    """A CPU limit, up to the team's `max_cpus`. 1 by default."""
    credentials: Sequence[str] | None
    """Credentials of the team. The variable of each name holds a placeholder, which the runner
    replaces with the key in requests to the credential's hosts."""
    env: Mapping[str, str] | None
    """Variables for the command, on top of the image's."""
    expected_sha: str | None
    """Push only if the branch is still at this commit. Forty zeros mean that it must not exist."""
    history: int | Literal["full"] | None
    """How much history git has inside the checkout. 50 commits by default."""
    image: Required[str]
    """The image to run, which the team must be allowed."""
    labels: Mapping[str, str] | None
    """The caller's own notes, kept in the job's record."""
    lfs: bool | None
    """With `true`, Git LFS files have their content, and changed ones are uploaded."""
    memory: str | None
    """A memory limit as Docker writes it, such as `1g`. `512m` by default."""
    message: str | None
    """The commit message. By default it names the command."""
    network: Network | None
    """`none` by default, but a sidecar that leaves it out has its team's egress."""
    pass_exit_codes: Sequence[int] | None
    """The exit codes, from 0 to 123, with which the step passes. `[0]` by default."""
    paths: Sequence[str] | None
    """Globs from the repository's root. Only the changes that match one are committed."""
    pull_request: PullRequestFields | None
    """The pull request to open or update after the push. The connection needs a `forge`."""
    push: bool | None
    """With `false`, the changes are stored as a patch and nothing is pushed."""
    ref: str | None
    """What to check out: a commit's full id, a branch, a tag, or a full ref such as
    `refs/pull/7/head`. The changes still go to `branch`."""
    secrets: Sequence[str] | None
    """Secrets of the team, each delivered as the variable of its name."""
    services: Sequence[Service] | None
    """Servers that run beside the step, each in a sandbox of its own."""
    submodules: bool | None
    """With `true`, the checkout has its submodules. Each must be a connection of the same team."""
    timeout_ms: int | None
    """Wall-clock limit of the command, or of a sidecar's request. 600000 by default. The team's
    `max_timeout` bounds it."""
    tracked_only: bool | None
    """With `true`, only changes to files that were checked out are committed."""

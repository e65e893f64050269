// Generated from docs/openapi.json. Do not edit it: run `node clients/typescript/scripts/generate.mjs`.

/** A request that was refused, or a job that could not give a result. */
export interface ErrorDetails {
  /** The stored log, when the step printed anything. */
  artifactId?: string | null | undefined;
  /** For people: which matches of `artifacts` were not kept and why, and which globs had none. */
  artifactNotes?: Array<string> | undefined;
  /** The files that matched `artifacts`, sorted by path. */
  artifacts?: Array<KeptFile> | undefined;
  /** The commit that was checked out, when the step got that far. */
  baseSha?: string | null | undefined;
  /** For programs. A code keeps its meaning in every release. */
  code: ErrorCode;
  /** What the step reached and was refused, when it ran. */
  egress?: null | Egress | undefined;
  /** A container step's exit code, with the same meanings as a shell step's. */
  exitCode?: number | null | undefined;
  /** The job, when the request got as far as becoming one. */
  jobId?: string | null | undefined;
  /** For people: the cause and, where there is one, the remedy. */
  message: string;
  /** The same request may succeed later. */
  retryable: boolean;
  /** What the step consumed, when it ran. */
  usage?: null | Usage | undefined;
}

/** One branch's copy of a cache. */
export interface CacheCopy {
  /** Whether `branch` was the connection's base branch. */
  base: boolean;
  /** The branch of the step that wrote it. */
  branch: string;
  /** Its size on disk. */
  bytes: number;
  /** The connection that it belongs to. */
  connection: string;
  /** The job that wrote it. */
  jobId: string;
  /** The cache's name. */
  name: string;
  /** When it was written. */
  savedAt: string;
  /** The team of its connection. */
  team: string;
  /** When it was last written or read. */
  usedAt: string;
}

/** Copies of caches, the last used first. */
export interface CacheList {
  /** All that match. */
  caches: Array<CacheCopy>;
}

/** The step that wrote a copy. */
export interface CacheOrigin {
  /** The branch that it ran on. */
  branch: string;
  /** Its job. */
  jobId: string;
}

/** What became of a shell step's cache. */
export interface CacheUse {
  /** The size of the copy that was saved. */
  bytes?: number | null | undefined;
  /** The cache's name, in lower case. */
  name: string;
  /** Why a copy could not be restored, or why none was saved. */
  reason?: string | null | undefined;
  /** Milliseconds spent on restoring. */
  restoreMs: number;
  /** The step that saved the copy which was restored. Absent when `HOME` started empty. */
  restoredFrom?: null | CacheOrigin | undefined;
  /** Milliseconds spent on checking and saving. */
  saveMs: number;
  /** Whether the step's `HOME` was saved as its branch's copy of the cache. */
  saved: boolean;
}

/** The process at the other end of the socket, as the kernel names it. */
export interface Caller {
  /** Its primary group. */
  gid: number;
  /** Its process id, or 0 if the runner cannot see the process. */
  pid: number;
  /** Its user. */
  uid: number;
}

/** The ids of a team's jobs that had not ended when they were all cancelled. */
export interface CancelledJobs {
  /** Those that were stopped. */
  cancelled: Array<string>;
  /** Those whose command had already ended. One that had begun to push may have pushed. */
  endedOtherwise: Array<string>;
}

/** The commands of a session, oldest first. */
export interface CommandList {
  /** All that run, and the last 100 that have ended. */
  commands: Array<SessionCommand>;
}

/** Commits what a session has changed since its last commit. */
export interface CommitRequest {
  /** Push only if the branch is at this commit. It replaces what the session expects. */
  expectedSha?: string | null | undefined;
  /** The commit message. The session's by default. */
  message?: string | null | undefined;
  /** The pull request to open or update after the push. The session's by default. */
  pullRequest?: null | PullRequestFields | undefined;
  /**
   * With `false`, the changes are stored as a patch for `POST /v1/jobs/{id}/push`, and stay
   * uncommitted in the session.
   */
  push?: boolean | null | undefined;
}

/** A repository that steps can name. */
export interface ConnectionView {
  /** Where new branches start; null for the remote's HEAD. */
  baseBranch?: string | null | undefined;
  /** It has a forge, so a step may ask for a pull request. */
  opensPullRequests?: boolean | undefined;
  /** Paths that its steps may not change, besides those of the team. */
  protectedPaths?: Array<string> | undefined;
  /** If present, a branch must match one of these as well as the team's. */
  pushBranches?: Array<string> | null | undefined;
  /** Its commits are signed, and have provenance. */
  signsCommits?: boolean | undefined;
  /** The team whose rules apply. */
  team: string;
}

/** The answer to a container step that succeeded. */
export interface ContainerOutput {
  /** The stored log, when the step printed anything. */
  artifactId?: string | null | undefined;
  /** For people: which matches of `artifacts` were not kept and why, and which globs had none. */
  artifactNotes?: Array<string> | undefined;
  /** The files that matched `artifacts`, sorted by path. */
  artifacts?: Array<KeptFile> | undefined;
  /** The commit that was checked out. Absent if there was no checkout, or the repository is empty. */
  baseSha?: string | null | undefined;
  /** What the step reached, and what it was refused. */
  egress: Egress;
  /** With the `ndjson` transport, every line that the step printed. */
  events?: Array<Json> | null | undefined;
  /** The job's record. */
  jobId: string;
  /**
   * Submodules and LFS files whose content the checkout did not have: the first 200 paths, and
   * then an entry that counts the rest.
   */
  leftOut?: Array<string> | undefined;
  /** The step's result. */
  result: Json;
  /** What the step consumed. */
  usage: Usage;
}

/** Runs an image that takes JSON and answers with JSON. */
export interface ContainerRequest {
  /** Globs of files to keep, from the working directory. They are kept after a failure too. */
  artifacts?: Array<string> | undefined;
  /**
   * A branch, a tag or a commit's full id, to check out at `/workspace/repo`. Changes to
   * it are thrown away.
   */
  checkout?: string | null | undefined;
  /**
   * With `true`, a `checkout` that names a branch which does not exist gives the base
   * branch. By default it is refused.
   */
  checkoutFallback?: boolean | null | undefined;
  /** Run by `sh -c` in `/workspace`. Without it, the image's entrypoint runs. */
  command?: string | null | undefined;
  /** A connection in the runner's policy. Its team's rules apply. */
  connection: string;
  /** A CPU limit, up to the team's `max_cpus`. 1 by default. */
  cpus?: number | null | undefined;
  /**
   * Credentials of the team. The variable of each name holds a placeholder, which the runner
   * replaces with the key in requests to the credential's hosts.
   */
  credentials?: Array<string> | undefined;
  /** Variables for the command, on top of the image's. */
  env?: Record<string, string> | undefined;
  /** How much history git has inside the checkout. 50 commits by default. */
  history?: null | History | undefined;
  /** The image to run, which the team must be allowed. */
  image: string;
  /** Also deliver the inputs as a read-only file, named by `CONTAINER_STEP_INPUT_FILE`. */
  inputFile?: boolean | null | undefined;
  /** An object, delivered in `CONTAINER_STEP_INPUT`. `{}` by default. */
  inputs?: null | Json | undefined;
  /** The caller's own notes, kept in the job's record. */
  labels?: Record<string, string> | undefined;
  /** With `true`, Git LFS files have their content, and changed ones are uploaded. */
  lfs?: boolean | null | undefined;
  /** A memory limit as Docker writes it, such as `1g`. `512m` by default. */
  memory?: string | null | undefined;
  /** `none` by default, but a sidecar that leaves it out has its team's egress. */
  network?: null | Network | undefined;
  /**
   * What to check out: a commit's full id, a branch, a tag, or a full ref such as
   * `refs/pull/7/head`. The changes still go to `branch`.
   */
  ref?: string | null | undefined;
  /** Secrets of the team, each delivered as the variable of its name. */
  secrets?: Array<string> | undefined;
  /** Servers that run beside the step, each in a sandbox of its own. */
  services?: Array<Service> | undefined;
  /** Required by the `sidecar` transport. */
  sidecar?: null | Sidecar | undefined;
  /** With `true`, the checkout has its submodules. Each must be a connection of the same team. */
  submodules?: boolean | null | undefined;
  /**
   * Wall-clock limit of the command, or of a sidecar's request. 600000 by default.
   * The team's `max_timeout` bounds it.
   */
  timeoutMs?: number | null | undefined;
  /** `stdout` by default. */
  transport?: null | Transport | undefined;
}

/** What is in one of a session's directories. */
export interface Directory {
  /** Its entries, sorted by name. */
  entries: Array<DirectoryEntry>;
  /** It has more than 10,000 entries, and the others are left out. */
  truncated?: boolean | undefined;
}

/** One name in a directory. */
export interface DirectoryEntry {
  /** Its size. */
  bytes: number;
  /** What it is. A link is not followed. */
  kind: EntryKind;
  /** The name. Bytes that are not UTF-8 become U+FFFD. */
  name: string;
}

/** The hosts that a step reached, and those that it was refused. */
export interface Egress {
  /** Hosts that it connected to. */
  reached: Array<Reached>;
  /** Lookups, connections and requests that were turned down. */
  refused: Array<Refused>;
}

/** The kinds of entry in a directory. */
export type EntryKind =
  | "file"
  | "directory"
  | "link"
  | "other";

/** The body of every 4xx and 5xx answer. */
export interface ErrorBody {
  /** What went wrong. */
  error: ErrorDetails;
}

/** The kinds of error. Later releases may add more. */
export type ErrorCode =
  | "MALFORMED_JSON"
  | "INVALID_REQUEST"
  | "BODY_TOO_LARGE"
  | "INPUT_TOO_LARGE"
  | "REQUEST_TIMEOUT"
  | "NOT_FOUND"
  | "METHOD_NOT_ALLOWED"
  | "UNKNOWN_CONNECTION"
  | "CALLER_NOT_ALLOWED"
  | "IMAGE_NOT_ALLOWED"
  | "EGRESS_NOT_ALLOWED"
  | "SECRET_NOT_ALLOWED"
  | "CACHE_NOT_ALLOWED"
  | "LIMIT_NOT_ALLOWED"
  | "IDEMPOTENCY_CONFLICT"
  | "CANCELLED"
  | "STEP_FAILED"
  | "STEP_TIMED_OUT"
  | "OUT_OF_MEMORY"
  | "WORKSPACE_FULL"
  | "INVALID_RESULT"
  | "RESULT_TOO_LARGE"
  | "SIDECAR_NOT_READY"
  | "SIDECAR_FAILED"
  | "QUEUE_FULL"
  | "IMAGE_UNAVAILABLE"
  | "SANDBOX_FAILED"
  | "CHECKOUT_FAILED"
  | "SECRET_UNAVAILABLE"
  | "DOCKER_UNAVAILABLE"
  | "STORAGE_FAILED"
  | "SHUTTING_DOWN"
  | "INTERRUPTED"
  | "CREDENTIAL_NOT_ALLOWED"
  | "REQUEST_NOT_ALLOWED"
  | "SERVER_FAILED"
  | "PATCH_MISMATCH"
  | "PATCH_NOT_PUSHABLE"
  | "SESSION_NOT_ALLOWED"
  | "TERMINAL_NOT_ALLOWED"
  | "SESSION_CLOSED"
  | "NO_CHECKOUT"
  | "DIFF_FAILED"
  | "INPUT_CLOSED"
  | "FILE_NOT_FOUND"
  | "FILE_NOT_PERMITTED"
  | "IS_A_DIRECTORY"
  | "NOT_A_DIRECTORY"
  | "FILE_FAILED"
  | "SERVICE_FAILED"
  | "APPROVAL_REQUIRED"
  | "INTERNAL"
  | (string & {});

/** A line of a live stream, other than the last. */
export type LiveEvent =
  /** The first line. */
  | {
    /** The job that this stream follows. */
    jobId: string;
    type: "job";
  }
  /** The first line, if the stream follows a command of a session. */
  | {
    /** The command's number in its session. */
    commandId: number;
    type: "command";
  }
  /** The job entered a phase. */
  | {
    /** The new phase. */
    phase: Phase;
    type: "phase";
  }
  /** The step printed to stdout. */
  | {
    /** A piece of the output, cut anywhere. Bytes that are not UTF-8 become U+FFFD. */
    data: string;
    type: "stdout";
  }
  /** The step printed to stderr. */
  | {
    /** A piece of the output, cut anywhere. Bytes that are not UTF-8 become U+FFFD. */
    data: string;
    type: "stderr";
  }
  /** The caller missed output: it read too slowly, or joined when the log no longer had it. */
  | {
    /** How much it missed, or 0 if the job's record is too old to say. */
    bytes: number;
    type: "dropped";
  }
  /** Follows each piece of output in `GET /v1/jobs/{id}/events`, and says where to resume. */
  | {
    /** How many bytes the step had printed to that stream, up to the end of the piece. */
    offset: number;
    /** The stream that the piece belongs to. */
    stream: OutputStream;
    type: "offset";
  }
  /** The job is waiting for its image. It comes at most every few seconds, and is not stored. */
  | {
    /** How far the image has come, in words for a person. */
    message: string;
    type: "progress";
  }
  /** A job with `confirmPush` is ready to push, and waits for `POST /v1/jobs/{id}/confirm`. */
  | {
    /** 1, and one more whenever the job tries again, as it does if the branch has moved. */
    attempt: number;
    type: "confirmPush";
  };

/** Runs a command in a session. It needs either `command` or `argv`. */
export interface ExecRequest {
  /** A program and its arguments, run with no shell. */
  argv?: Array<string> | null | undefined;
  /** With `true`, the answer comes at once, and the command goes on when the caller hangs up. */
  background?: boolean | null | undefined;
  /** Run by `sh -c`. Its limit is in bytes. */
  command?: string | null | undefined;
  /** Where it starts. The session's working directory by default. */
  cwd?: string | null | undefined;
  /** Variables on top of the session's, for this command alone. */
  env?: Record<string, string> | undefined;
  /** With `true`, stdin stays open, and takes any bytes through the command's `stdin` route. */
  openStdin?: boolean | null | undefined;
  /** Text for its stdin. Without this, `openStdin` or `terminal`, stdin is `/dev/null`. */
  stdin?: string | null | undefined;
  /** Gives the command a terminal of this size. All of its output is then `stdout`. */
  terminal?: null | TerminalSize | undefined;
  /**
   * After this long, the command and its children are killed. The session's `timeoutMs` by default,
   * but a background command or a terminal has none.
   */
  timeoutMs?: number | null | undefined;
}

/** A runner that can take steps. One that cannot answers with an error. */
export interface Health {
  /** What makes its sandboxes: `native` or `docker`. */
  backend?: string | undefined;
  /** For people: why it has that backend. */
  backendReason?: string | null | undefined;
  /** What holds a step to the limit on its workspace: `kernel` or `polled`. */
  diskLimit?: string | undefined;
  /** For people: why the limit is enforced that way. */
  diskLimitReason?: string | null | undefined;
  /** The Docker engine's version. It is empty if the backend is native. */
  dockerVersion: string;
  /** The last reload failed, so the policy in force is older than its file. */
  policyStale?: boolean | undefined;
  /** The id that names its cgroups, or is the `dev.sandstep.runner` label of its Docker objects. */
  runnerId: string;
  /** Jobs under way, without the sessions. */
  running: number;
  /** Sessions under way. */
  sessions?: number | undefined;
  /** The most jobs that run at once. */
  slots?: number | undefined;
  /** Always `ok`. */
  status: string;
  /** The runner's version. */
  version: string;
  /** Jobs waiting for a slot. */
  waiting: number;
  /** Started sandboxes that wait for a step. */
  warmSandboxes: number;
}

/** A number of commits, counted as `git clone --depth` does, or `full`. */
export type History =
  | number
  | "full";

/** One request to run a step, and what became of it. */
export interface Job {
  /** The signatures by which the runner verified `approver`. */
  approvals?: Array<VerifiedApproval> | undefined;
  /** Who approved that patch. Without `approvals`, this is only the caller's word. */
  approver?: string | null | undefined;
  /** The stored log. */
  artifactId?: string | null | undefined;
  /** The runner's backend: `native` or `docker`. Release 0.1.0 had only Docker, and stored none. */
  backend?: string | null | undefined;
  /** The commit that was checked out, once there is a checkout. */
  baseSha?: string | null | undefined;
  /** The branch, if there was a checkout. */
  branch?: string | null | undefined;
  /** The cache that the step named. */
  cache?: string | null | undefined;
  /** Who asked. */
  caller: Caller;
  /** Who cancelled it. */
  cancelledBy?: null | Caller | undefined;
  /** The command, if there was one, with the step's secrets masked. */
  command?: string | null | undefined;
  /** The session whose changes this job commits. This job then runs no command. */
  commitOf?: string | null | undefined;
  /** The commit that was pushed. It is recorded before any pull request is opened. */
  committedSha?: string | null | undefined;
  /** The connection that the request named. */
  connection: string;
  /** Its CPU limit. */
  cpus?: number | null | undefined;
  /** When the request arrived. */
  createdAt: string;
  /** The names of the credentials that the step may use. */
  credentials?: Array<string> | undefined;
  /** Why there is no result. Lists leave it out. */
  error?: null | ErrorDetails | undefined;
  /** When the job ended. */
  finishedAt?: string | null | undefined;
  /** The job at whose commit and patch this session started. */
  fromJob?: string | null | undefined;
  /** The request's `history`. */
  history?: null | History | undefined;
  /** Unique, and ordered by time. */
  id: string;
  /** The request's `Idempotency-Key`. */
  idempotencyKey?: string | null | undefined;
  /** The image as the request named it. */
  image: string;
  /** Its `repository@digest` names. An image that was never pulled or pushed may have none. */
  imageDigests?: Array<string> | undefined;
  /** The id of the image that ran. */
  imageId?: string | null | undefined;
  /** The kind of step. */
  kind: JobKind;
  /** The request's labels. */
  labels?: Record<string, string> | undefined;
  /** The request asked for the content of Git LFS files. */
  lfs?: boolean | undefined;
  /** Its memory limit. A record of release 0.1.0 has none of this and the next two. */
  memory?: string | null | undefined;
  /** What it could reach. */
  network?: null | Network | undefined;
  /** The stored patch. */
  patchArtifactId?: string | null | undefined;
  /** The SHA-256 of the stored patch, or of the patch that this job pushes. */
  patchSha256?: string | null | undefined;
  /** What it is doing, until it ends. */
  phase?: null | Phase | undefined;
  /** The image that a pin of the policy put in its place. */
  pinnedImage?: string | null | undefined;
  /** The SHA-256 of the policy file that admitted it. */
  policyHash: string;
  /** Whether its changes were to be pushed, or only stored. A container step has none. */
  push?: boolean | null | undefined;
  /** The job whose stored patch this job pushes. This job then runs no command. */
  pushOf?: string | null | undefined;
  /** The request's `ref`. */
  ref?: string | null | undefined;
  /** The step's answer: a `ShellOutput` or a `ContainerOutput`. Lists leave it out. */
  result?: null | Json | undefined;
  /** The names of the secrets that the step was given. */
  secrets?: Array<string> | undefined;
  /** The servers that ran beside the step. */
  services?: Array<ServiceRecord> | undefined;
  /** The job is a session. Its commands are in the audit log. */
  session?: boolean | undefined;
  /** Whether it waits, runs or has ended. */
  state: JobState;
  /**
   * Set if the request asked for submodules: the connections that they came from, once there is
   * a checkout.
   */
  submodules?: Array<string> | null | undefined;
  /** The team whose rules applied. */
  team: string;
  /** The request's `traceparent` header, if it was valid. */
  traceparent?: string | null | undefined;
  /** The names of the variables that the request set. */
  variables?: Array<string> | undefined;
}

/** The kinds of step. */
export type JobKind =
  | "shell"
  | "containerStep";

/** Jobs, newest first. */
export interface JobList {
  /** The ids of up to 100 jobs that are left out because their records are damaged. */
  damaged?: Array<string> | undefined;
  /** At most `limit` of them. */
  jobs: Array<Job>;
}

/** Whether a job waits, runs or has ended. */
export type JobState =
  | "queued"
  | "running"
  | "passed"
  | "failed"
  | "cancelled";

/** Any JSON value, nested at most 100 deep. */
export type Json = unknown;

/** A file that matched a step's `artifacts`, and was kept. */
export interface KeptFile {
  /** What `GET /v1/artifacts/{id}` takes. */
  artifactId: string;
  /** The size of the stored copy, in which the step's secrets are masked. */
  bytes: number;
  /** Its path from the working directory. The step chose it. */
  path: string;
  /** The SHA-256 of the stored copy, in hex. */
  sha256: string;
}

/** The last line of a live stream: what a plain request would have been answered. */
export type LastLine =
  /** The step's answer. */
  | {
    /** A `ShellOutput`, a `ContainerOutput` or a `SessionCommand`. */
    result: Json;
    type: "result";
  }
  /** The job gave no result. */
  | {
    /** Why. */
    error: ErrorDetails;
    type: "error";
  };

/** What a step can reach. */
export type Network =
  | "none"
  | "egress";

/** The stages of a job, in order. A job skips those that it does not need. */
export type Phase =
  | "queue"
  | "prepare"
  | "run"
  | "collect"
  | "push";

/** Milliseconds spent in each phase of a job. */
export interface PhaseTimes {
  /** Finding what changed. */
  collectMs: number;
  /** Getting the image, the sandbox and the checkout. */
  prepareMs: number;
  /** Committing and pushing. */
  pushMs: number;
  /** Waiting for a free slot. */
  queueMs: number;
  /** Running the command. */
  runMs: number;
}

/** The policy in force, as far as it concerns the caller. It holds no URL and no credential. */
export interface PolicyView {
  /** Connections by name. */
  connections: Record<string, ConnectionView>;
  /** SHA-256 of the policy file. */
  hash: string;
  /** Teams by name. */
  teams: Record<string, TeamView>;
}

/** An open pull request, which GitLab calls a merge request. */
export interface PullRequest {
  /** Its number in the repository. */
  number: number;
  /** Its page on the forge. */
  url: string;
}

/** The pull request that a branch should have. */
export interface PullRequestFields {
  /** The branch to merge into. A new pull request has the connection's base branch by default. */
  base?: string | null | undefined;
  /** The description. Without it, a pull request that exists keeps its own. */
  body?: string | null | undefined;
  /** Whether it is a draft. Without this, a new one is not, and one that exists stays as it is. */
  draft?: boolean | null | undefined;
  /** Labels to add to those that it has. */
  labels?: Array<string> | undefined;
  /** One line. */
  title: string;
}

/** Pushes the stored patch of a job. No command runs. */
export interface PushRequest {
  /**
   * SSH signatures of this push by different approvers, as `ssh-keygen -Y sign` writes them. A
   * team with an `approvers_file` needs at least one. For any other team they are not checked.
   */
  approvals?: Array<string> | undefined;
  /**
   * Who approved the patch, for the audit log and the provenance. The runner takes the caller's
   * word for it. If it has verified `approvals`, their signers take this name's place.
   */
  approver?: string | null | undefined;
  /** The branch to push to. The step's own by default. */
  branch?: string | null | undefined;
  /** As for a shell step. */
  confirmPush?: boolean | null | undefined;
  /** Push only if the branch is at this commit. The step's own by default, on the step's branch. */
  expectedSha?: string | null | undefined;
  /** The caller's own notes, kept in the job's record. */
  labels?: Record<string, string> | undefined;
  /** The commit message. The step's own by default. */
  message?: string | null | undefined;
  /** The SHA-256 of the patch that was approved, in hex. */
  patchSha256: string;
  /** The pull request to open or update. The step's own by default, if it asked for one. */
  pullRequest?: null | PullRequestFields | undefined;
}

/** Traffic with one host and port. */
export interface Reached {
  /** Bytes from the host to the step. */
  bytesReceived: number;
  /** Bytes from the step to the host. */
  bytesSent: number;
  /** How many connections were made. */
  connections: number;
  /** A name, or a literal address. */
  host: string;
  /** The TCP port. */
  port: number;
}

/** Refusals of one host for one reason. */
export interface Refused {
  /** How often it happened. */
  count: number;
  /** A name, or a literal address. */
  host: string;
  /** The TCP port; absent for a lookup. */
  port?: number | null | undefined;
  /** A stable code for the cause. */
  reason: string;
  /** The method and the path, without the query, if it was an HTTP request that was refused. */
  request?: string | null | undefined;
}

/** A server that only its step can reach, as `name:port`. It has no network of its own. */
export interface Service {
  /** Run by `sh -c`. Without it, the image's entrypoint runs. */
  command?: string | null | undefined;
  /** Variables for the server, on top of the image's. */
  env?: Record<string, string> | undefined;
  /** The image to run, which the team must be allowed. */
  image: string;
  /** Its memory limit, such as `1g`. `512m` by default. */
  memory?: string | null | undefined;
  /** Its host name in the step: letters, digits, `-` and `_`, beginning with a letter. */
  name: string;
  /** The TCP port on which it listens. */
  port: number;
  /** How long it may take to accept a connection. 60000 by default. */
  readyTimeoutMs?: number | null | undefined;
}

/** What a job's record and the audit log say about a service. */
export interface ServiceRecord {
  /** Its command, if it had one, with the step's secrets masked. */
  command?: string | null | undefined;
  /** The image as the request named it. */
  image: string;
  /** That image's `repository@digest` names. */
  imageDigests?: Array<string> | undefined;
  /** The id of the image that ran. */
  imageId?: string | null | undefined;
  /** Its host name in the step. */
  name: string;
  /** The image that a pin of the policy put in its place. */
  pinnedImage?: string | null | undefined;
  /** Its TCP port. */
  port: number;
}

/** A session that is open. */
export interface SessionInfo {
  /** The commit that its changes are compared with: the one checked out, or the last one pushed. */
  baseSha?: string | null | undefined;
  /** Its branch, if it has a checkout. */
  branch?: string | null | undefined;
  /** The connection that the request named. */
  connection: string;
  /** It ends at this time, however much it is used. */
  expiresAt: string;
  /** It ends when nobody has used it for this long. */
  idleTimeoutMs: number;
  /** The image as the request named it. */
  image: string;
  /** The id of the image that runs. */
  imageId: string;
  /** The request's labels. */
  labels?: Record<string, string> | undefined;
  /**
   * Submodules and LFS files whose content the checkout does not have: the first 200 paths, and
   * then an entry that counts the rest.
   */
  leftOut?: Array<string> | undefined;
  /** For people: how the session differs from what was asked for. */
  notes?: Array<string> | undefined;
  /** It is also the id of the session's job. */
  sessionId: string;
  /** Where commands start, and what a relative path starts from. */
  workingDirectory: string;
}

/** A command of a session, and how it ended if it has. */
export interface SessionCommand {
  /** The first 200 characters of the command, with the session's secrets masked. */
  command: string;
  /** A session's commands are numbered from 1. */
  commandId: number;
  /** How much of its output is missing from `stdout` and `stderr`, or no longer kept. */
  droppedBytes?: number | null | undefined;
  /** How long it ran. */
  durationMs?: number | null | undefined;
  /**
   * Its exit code once it has ended, or 128 plus the signal that ended it. The runner's own: 124
   * for a timeout, 125 if it was lost, 126 if it could not be started, 127 if it was not found.
   */
  exitCode?: number | null | undefined;
  /** It failed, and the kernel killed a process of the session at the memory limit while it ran. */
  oomKilled?: boolean | undefined;
  /** The lookups, connections and requests that the session was refused while it ran. */
  refused?: Array<Refused> | undefined;
  /** It has not ended. */
  running: boolean;
  /** The signal that ended it, such as `SIGKILL`. */
  signal?: string | null | undefined;
  /** Why it could not be started, such as `EACCES`. Its stderr has a sentence on that. */
  startError?: string | null | undefined;
  /** When it started. */
  startedAt: string;
  /** The same for its standard error. */
  stderr: string;
  /**
   * Its output so far, with secrets masked. Bytes that are not UTF-8 become U+FFFD. It is empty in
   * a list, and in the last line of a stream.
   */
  stdout: string;
  /** The runner killed it at its time limit. */
  timedOut: boolean;
}

/** Why a session ended, if that was no error. */
export type SessionEnd =
  | "closed"
  | "idle"
  | "expired";

/** Open sessions, newest first. */
export interface SessionList {
  /** All that the caller may use. */
  sessions: Array<SessionInfo>;
}

/**
 * Opens a sandbox that runs command after command. `connection` and `image` are required, unless
 * `fromJob` gives them. `timeoutMs` is the default for its commands.
 */
export interface SessionRequest {
  /** Globs of files to keep, from the working directory. They are kept after a failure too. */
  artifacts?: Array<string> | undefined;
  /**
   * The branch to check out at `/workspace/repo`, and to push to. With neither this nor a `ref`,
   * the session has no checkout.
   */
  branch?: string | null | undefined;
  /** Restores `HOME` from this cache, and saves it when the session is closed. */
  cache?: string | null | undefined;
  /** A connection in the runner's policy. Its team's rules apply. */
  connection?: string | undefined;
  /** A CPU limit, up to the team's `max_cpus`. 1 by default. */
  cpus?: number | null | undefined;
  /**
   * Credentials of the team. The variable of each name holds a placeholder, which the runner
   * replaces with the key in requests to the credential's hosts.
   */
  credentials?: Array<string> | undefined;
  /** Variables for the command, on top of the image's. */
  env?: Record<string, string> | undefined;
  /**
   * Its first commit is pushed only if the branch is still at this commit, and each later one
   * only if the branch is at the session's last.
   */
  expectedSha?: string | null | undefined;
  /**
   * A job that has ended. The session starts at that job's commit, with its patch applied. The
   * job's connection, image, branch, limits, network, secrets, credentials and kind of checkout
   * are the defaults.
   */
  fromJob?: string | null | undefined;
  /** How much history git has inside the checkout. 50 commits by default. */
  history?: null | History | undefined;
  /** The session ends when nobody has used it for this long. The team's limit by default. */
  idleTimeoutMs?: number | null | undefined;
  /** The image to run, which the team must be allowed. */
  image?: string | undefined;
  /** The caller's own notes, kept in the job's record. */
  labels?: Record<string, string> | undefined;
  /** With `true`, Git LFS files have their content, and changed ones are uploaded. */
  lfs?: boolean | null | undefined;
  /** The session ends this long after it has opened. The team's limit by default. */
  lifetimeMs?: number | null | undefined;
  /** A memory limit as Docker writes it, such as `1g`. `512m` by default. */
  memory?: string | null | undefined;
  /** The default for the `message` of its commits. */
  message?: string | null | undefined;
  /** `none` by default, but a sidecar that leaves it out has its team's egress. */
  network?: null | Network | undefined;
  /** Globs from the repository's root. Only the changes that match one are committed or kept. */
  paths?: Array<string> | null | undefined;
  /** The default for the `pullRequest` of its commits. */
  pullRequest?: null | PullRequestFields | undefined;
  /** The default for the `push` of its commits. */
  push?: boolean | null | undefined;
  /**
   * What to check out: a commit's full id, a branch, a tag, or a full ref such as
   * `refs/pull/7/head`. The changes still go to `branch`.
   */
  ref?: string | null | undefined;
  /** Secrets of the team, each delivered as the variable of its name. */
  secrets?: Array<string> | undefined;
  /** Servers that run beside the step, each in a sandbox of its own. */
  services?: Array<Service> | undefined;
  /** With `true`, the checkout has its submodules. Each must be a connection of the same team. */
  submodules?: boolean | null | undefined;
  /**
   * Wall-clock limit of the command, or of a sidecar's request. 600000 by default.
   * The team's `max_timeout` bounds it.
   */
  timeoutMs?: number | null | undefined;
  /** With `true`, only changes to files that are in the repository are committed or kept. */
  trackedOnly?: boolean | null | undefined;
  /** With `false`, the patch of `fromJob` is not applied. */
  withPatch?: boolean | null | undefined;
}

/** The answer to a shell step, whether it passed or not. */
export interface ShellOutput {
  /** The stored log, when the step printed anything. */
  artifactId?: string | null | undefined;
  /** For people: which matches of `artifacts` were not kept and why, and which globs had none. */
  artifactNotes?: Array<string> | undefined;
  /** The files that matched `artifacts`, sorted by path. */
  artifacts?: Array<KeptFile> | undefined;
  /** The commit that was checked out. Absent if there was no checkout, or the repository is empty. */
  baseSha?: string | null | undefined;
  /** What became of the cache, if the step named one and ran. */
  cache?: null | CacheUse | undefined;
  /** The commit that was pushed. */
  committedSha?: string | null | undefined;
  /** What the step reached, and what it was refused. */
  egress: Egress;
  /**
   * The command's exit code, or 128 plus the signal that ended it. The runner's own: 124 for a
   * timeout, 125 when the container could not run, 126 for a refused image.
   */
  exitCode: number;
  /** The paths that the step added, changed or deleted. Empty when the command failed. */
  filesChanged: Array<string>;
  /** The job's record. */
  jobId: string;
  /**
   * Submodules and LFS files whose content the checkout did not have: the first 200 paths, and
   * then an entry that counts the rest.
   */
  leftOut?: Array<string> | undefined;
  /**
   * The changed paths that `paths` or `trackedOnly` left out of the commit and the patch: 200 of
   * them, and then an entry that counts the rest.
   */
  notCommitted?: Array<string> | undefined;
  /**
   * After a session's commit was rebased: the paths that others had changed, and that the session
   * could not be given. No commit changes them until the session has their version.
   */
  notUpdated?: Array<string> | undefined;
  /** The kernel killed a process of the step at its memory limit. */
  oomKilled?: boolean | undefined;
  /**
   * The command exited with one of `passExitCodes`, there is no `resultError`, its changes were
   * persisted, and any pull request is open.
   */
  passed: boolean;
  /** The stored patch, when there were changes that were not pushed. */
  patchArtifactId?: string | null | undefined;
  /** The SHA-256 of that patch, in hex. `POST /v1/jobs/{id}/push` takes it. */
  patchSha256?: string | null | undefined;
  /** False only when the changes could not be pushed or the image was refused. */
  persisted: boolean;
  /** The signed statement of how that commit was made, if the connection has a signing key. */
  provenanceArtifactId?: string | null | undefined;
  /** The pull request that was opened or updated. */
  pullRequest?: null | PullRequest | undefined;
  /** The branch moved during the step, and the commit sits on its new tip. */
  rebased?: boolean | undefined;
  /** The policy refused the step's image, its changes or its pull request. */
  refusedByPolicy?: boolean | undefined;
  /** The JSON that the command wrote to the file `$SANDSTEP_OUTPUT`, with secrets masked. */
  result?: null | Json | undefined;
  /** Why there is no `result`, although the command wrote that file. */
  resultError?: string | null | undefined;
  /**
   * The step failed for an outside cause that may be temporary: a pull, a lost container, a push
   * or a pull request. A repeat under the same idempotency key is then another try.
   */
  retryable?: boolean | undefined;
  /** In the result of a session's own job: why the session ended. */
  sessionEnd?: null | SessionEnd | undefined;
  /** The signal that ended the command, such as `SIGKILL`. */
  signal?: string | null | undefined;
  /** One sentence on what happened, then the end of the output if the step failed. */
  summary: string;
  /** The runner stopped the command at its time limit. */
  timedOut?: boolean | undefined;
  /** What the step consumed. */
  usage: Usage;
}

/** Runs a command in a checkout, then commits and pushes what it changed. */
export interface ShellRequest {
  /** Globs of files to keep, from the working directory. They are kept after a failure too. */
  artifacts?: Array<string> | undefined;
  /**
   * The branch to check out and push to. If it is new, it starts from the base branch,
   * and must not have the name of a tag or a commit. A step that has a `ref` may leave it
   * out, and then only stores its changes as a patch.
   */
  branch?: string | undefined;
  /**
   * Keeps `HOME` under this name for later steps of the connection. The team needs
   * `caches = true`.
   */
  cache?: string | null | undefined;
  /** Run by `sh -c` in `/workspace/repo`. Its limit is in bytes. */
  command: string;
  /**
   * At most one commit lands for all the requests that have this key. The `Idempotency-Key`
   * by default.
   */
  commitKey?: string | null | undefined;
  /** With `true`, the job pushes only once its `confirmPush` event has been answered. */
  confirmPush?: boolean | null | undefined;
  /** A connection in the runner's policy. Its team's rules apply. */
  connection: string;
  /** A CPU limit, up to the team's `max_cpus`. 1 by default. */
  cpus?: number | null | undefined;
  /**
   * Credentials of the team. The variable of each name holds a placeholder, which the runner
   * replaces with the key in requests to the credential's hosts.
   */
  credentials?: Array<string> | undefined;
  /** Variables for the command, on top of the image's. */
  env?: Record<string, string> | undefined;
  /** Push only if the branch is still at this commit. Forty zeros mean that it must not exist. */
  expectedSha?: string | null | undefined;
  /** How much history git has inside the checkout. 50 commits by default. */
  history?: null | History | undefined;
  /** The image to run, which the team must be allowed. */
  image: string;
  /** The caller's own notes, kept in the job's record. */
  labels?: Record<string, string> | undefined;
  /** With `true`, Git LFS files have their content, and changed ones are uploaded. */
  lfs?: boolean | null | undefined;
  /** A memory limit as Docker writes it, such as `1g`. `512m` by default. */
  memory?: string | null | undefined;
  /** The commit message. By default it names the command. */
  message?: string | null | undefined;
  /** `none` by default, but a sidecar that leaves it out has its team's egress. */
  network?: null | Network | undefined;
  /** The exit codes, from 0 to 123, with which the step passes. `[0]` by default. */
  passExitCodes?: Array<number> | null | undefined;
  /** Globs from the repository's root. Only the changes that match one are committed. */
  paths?: Array<string> | null | undefined;
  /** The pull request to open or update after the push. The connection needs a `forge`. */
  pullRequest?: null | PullRequestFields | undefined;
  /** With `false`, the changes are stored as a patch and nothing is pushed. */
  push?: boolean | null | undefined;
  /**
   * What to check out: a commit's full id, a branch, a tag, or a full ref such as
   * `refs/pull/7/head`. The changes still go to `branch`.
   */
  ref?: string | null | undefined;
  /** Secrets of the team, each delivered as the variable of its name. */
  secrets?: Array<string> | undefined;
  /** Servers that run beside the step, each in a sandbox of its own. */
  services?: Array<Service> | undefined;
  /** With `true`, the checkout has its submodules. Each must be a connection of the same team. */
  submodules?: boolean | null | undefined;
  /**
   * Wall-clock limit of the command, or of a sidecar's request. 600000 by default.
   * The team's `max_timeout` bounds it.
   */
  timeoutMs?: number | null | undefined;
  /** With `true`, only changes to files that were checked out are committed. */
  trackedOnly?: boolean | null | undefined;
}

/** Where a sidecar listens. */
export interface Sidecar {
  /** Its TCP port inside the sandbox. */
  port: number;
  /** Polled with GET until it answers 2xx. The request path by default. */
  readinessPath?: string | null | undefined;
  /** How long it may take to get ready. 30000 by default. */
  readyTimeoutMs?: number | null | undefined;
  /** Where the inputs are posted. `/` by default. */
  requestPath?: string | null | undefined;
}

/** One of a step's two outputs. */
export type OutputStream =
  | "stdout"
  | "stderr";

/** What a team may do. */
export interface TeamView {
  /** Its shell steps may name a cache. */
  caches?: boolean | undefined;
  /** The names of its credentials. */
  credentials?: Array<string> | undefined;
  /** Its sessions may have a terminal. */
  debugShell?: boolean | undefined;
  /** Its egress allowlist; null for no egress, and empty for every public host. */
  egress?: Array<string> | null | undefined;
  /** `enforce`, `audit` or `off`; null for no egress. */
  egressMode?: string | null | undefined;
  /** The images that it may run, built-in ones included. */
  images?: Array<string> | undefined;
  /** The most memory that a step may ask for; null for any. */
  maxMemory?: string | null | undefined;
  /** The most `cpus` that a step may ask for, in thousandths of a core. */
  maxMillicpus?: number | undefined;
  /** How many sessions it may have open. */
  maxSessions?: number | undefined;
  /** The longest time for which a step may run. */
  maxTimeoutMs?: number | undefined;
  /** What really runs when a step names one of these images. */
  pins?: Record<string, string> | undefined;
  /** Non-public addresses that an allowed name may resolve to. */
  privateRanges?: Array<string> | undefined;
  /** Paths that its steps may not change. */
  protectedPaths?: Array<string> | undefined;
  /** Branches that it may push to; null for any. */
  pushBranches?: Array<string> | null | undefined;
  /** Its request rules, by the hosts that they limit. */
  requests?: Record<string, Array<string>> | undefined;
  /** An image must be named or pinned by digest. */
  requireDigest?: boolean | undefined;
  /** The names of its secrets. */
  secrets?: Array<string> | undefined;
  /** The longest `idleTimeoutMs` of a session. */
  sessionIdleTimeoutMs?: number | undefined;
  /** The longest `lifetimeMs` of a session. */
  sessionLifetimeMs?: number | undefined;
}

/** The size of a terminal, in characters. */
export interface TerminalSize {
  /** Its width. */
  columns: number;
  /** Its height. */
  rows: number;
}

/** How a container step returns its result. */
export type Transport =
  | "stdout"
  | "ndjson"
  | "sidecar";

/** What a step consumed. A figure that the kernel does not give is null. */
export interface Usage {
  /** User and system time of the step's processes. */
  cpuTimeMs?: number | null | undefined;
  /** The sandbox's highest memory use, page cache and `/tmp` included. */
  peakMemoryBytes?: number | null | undefined;
  /** Wall-clock time per phase. */
  phases: PhaseTimes;
  /** A started sandbox was waiting for the step. */
  warm: boolean;
}

/** An approval of a push, whose signature the runner has verified. */
export interface VerifiedApproval {
  /** The signer's name in the team's `approvers_file`. */
  approver: string;
  /** The fingerprint of the signer's key. */
  key: string;
  /** The armoured signature, with which anyone can repeat the check. */
  signature: string;
}

/** The answer to a request that sent bytes into a session. */
export interface Written {
  /** How many there were. */
  bytes: number;
}

/** The query of `GET /v1/artifacts/{id}`. */
export interface GetArtifactQuery {
  /** Only this stream of a log. By default stdout comes first, then stderr. */
  stream?: OutputStream | undefined;
}

/** The query of `GET /v1/caches`. */
export interface ListCachesQuery {
  /** Only those of this connection. */
  connection?: string | undefined;
  /** Only those of this name. */
  name?: string | undefined;
}

/** The query of `DELETE /v1/caches`. */
export interface ClearCachesQuery {
  /** Only those of this connection. */
  connection?: string | undefined;
  /** Only those of this name. */
  name?: string | undefined;
}

/** The query of `GET /v1/jobs`. */
export interface ListJobsQuery {
  /** How many, from 1 to 1000. 100 by default. */
  limit?: number | undefined;
  /** Only jobs older than the one with this id. Give a page's last id to get the next page. */
  before?: string | undefined;
  /** Only jobs in this state. */
  state?: JobState | undefined;
  /** Only jobs on this connection. */
  connection?: string | undefined;
  /** Only jobs on this branch. */
  branch?: string | undefined;
  /** Only jobs with this label: `NAME=VALUE`, or `NAME` for any value. */
  label?: string | undefined;
  /** Only jobs whose request had this `Idempotency-Key`. */
  key?: string | undefined;
  /** Only jobs whose id starts with this. */
  idPrefix?: string | undefined;
}

/** The query of `DELETE /v1/jobs`. */
export interface CancelTeamQuery {
  /** The team's name. */
  team: string;
}

/** The query of `POST /v1/jobs/{id}/confirm`. */
export interface ConfirmPushQuery {
  /** The `attempt` of the job's `confirmPush` event. */
  attempt: number;
}

/** The query of `GET /v1/jobs/{id}/events`. */
export interface FollowJobQuery {
  /** Leave out this many bytes from the start of stdout. 0 by default. */
  stdoutOffset?: number | undefined;
  /** The same for stderr. */
  stderrOffset?: number | undefined;
}

/** The query of `POST /v1/sessions/{id}/commands/{commandId}/stdin`. */
export interface SendInputQuery {
  /** With `true`, the command's input ends after these bytes. A terminal gets Ctrl-D. */
  close?: boolean | undefined;
}

/** The query of `GET /v1/sessions/{id}/directory`. */
export interface ListDirectoryQuery {
  /** A path in the sandbox. A relative one starts from the session's working directory. */
  path: string;
}

/** The query of `GET /v1/sessions/{id}/files`. */
export interface ReadFileQuery {
  /** A path in the sandbox. A relative one starts from the session's working directory. */
  path: string;
}

/** The query of `PUT /v1/sessions/{id}/files`. */
export interface WriteFileQuery {
  /** A path in the sandbox. A relative one starts from the session's working directory. */
  path: string;
}

/** The runner's routes. */
export const ROUTES = {
  metrics: { method: "GET", path: "/metrics" },
  getArtifact: { method: "GET", path: "/v1/artifacts/{id}" },
  listCaches: { method: "GET", path: "/v1/caches" },
  clearCaches: { method: "DELETE", path: "/v1/caches" },
  containerStep: { method: "POST", path: "/v1/container-step" },
  forward: { method: "GET", path: "/v1/forward" },
  health: { method: "GET", path: "/v1/health" },
  listJobs: { method: "GET", path: "/v1/jobs" },
  cancelTeam: { method: "DELETE", path: "/v1/jobs" },
  getJob: { method: "GET", path: "/v1/jobs/{id}" },
  cancelJob: { method: "DELETE", path: "/v1/jobs/{id}" },
  confirmPush: { method: "POST", path: "/v1/jobs/{id}/confirm" },
  followJob: { method: "GET", path: "/v1/jobs/{id}/events" },
  push: { method: "POST", path: "/v1/jobs/{id}/push" },
  description: { method: "GET", path: "/v1/openapi.json" },
  policy: { method: "GET", path: "/v1/policy" },
  listSessions: { method: "GET", path: "/v1/sessions" },
  openSession: { method: "POST", path: "/v1/sessions" },
  getSession: { method: "GET", path: "/v1/sessions/{id}" },
  closeSession: { method: "DELETE", path: "/v1/sessions/{id}" },
  listCommands: { method: "GET", path: "/v1/sessions/{id}/commands" },
  getCommand: { method: "GET", path: "/v1/sessions/{id}/commands/{commandId}" },
  killCommand: { method: "DELETE", path: "/v1/sessions/{id}/commands/{commandId}" },
  resize: { method: "POST", path: "/v1/sessions/{id}/commands/{commandId}/resize" },
  sendInput: { method: "POST", path: "/v1/sessions/{id}/commands/{commandId}/stdin" },
  commit: { method: "POST", path: "/v1/sessions/{id}/commit" },
  diff: { method: "GET", path: "/v1/sessions/{id}/diff" },
  listDirectory: { method: "GET", path: "/v1/sessions/{id}/directory" },
  exec: { method: "POST", path: "/v1/sessions/{id}/exec" },
  readFile: { method: "GET", path: "/v1/sessions/{id}/files" },
  writeFile: { method: "PUT", path: "/v1/sessions/{id}/files" },
  shell: { method: "POST", path: "/v1/shell" },
} as const;

/** The `type` of each `LiveEvent`. */
export const EVENT_TYPES: readonly string[] = [
  "job",
  "command",
  "phase",
  "stdout",
  "stderr",
  "dropped",
  "offset",
  "progress",
  "confirmPush",
];

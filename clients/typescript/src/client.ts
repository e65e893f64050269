// The entry point: a method for each route that does not belong to an open session.

import type { LiveStream } from "./events.js";
import { forward, type ForwardedResponse, type ForwardRequest } from "./forward.js";
import {
  ROUTES,
  type CacheCopy,
  type CacheList,
  type CancelledJobs,
  type ClearCachesQuery,
  type ContainerOutput,
  type ContainerRequest,
  type FollowJobQuery,
  type GetArtifactQuery,
  type Health,
  type Job,
  type JobList,
  type ListCachesQuery,
  type ListJobsQuery,
  type PolicyView,
  type PushRequest,
  type SessionInfo,
  type SessionList,
  type SessionRequest,
  type ShellOutput,
  type ShellRequest,
} from "./generated.js";
import { Session } from "./session.js";
import { Transport, type CallOptions, type KeyedOptions } from "./transport.js";

/** A client of one runner. It holds no connection between calls, so it needs no closing. */
export class Sandstep {
  private readonly transport: Transport;

  /** @param socketPath The runner's Unix socket. */
  constructor(readonly socketPath: string) {
    // Without a path, Node would send the request to port 80 of this machine.
    if (typeof socketPath !== "string" || socketPath === "") {
      throw new TypeError("Sandstep needs the path of the runner's socket");
    }
    this.transport = new Transport(socketPath);
  }

  /**
   * Runs a command in a checkout, then commits and pushes what it changed.
   * A step that fails is no error, so check `passed`. An abort cancels a step that has no key.
   */
  shell(request: ShellRequest, options: KeyedOptions = {}): Promise<ShellOutput> {
    return this.transport.json({ route: ROUTES.shell, json: request, options });
  }

  /** As `shell`, with the output as it comes. */
  streamShell(request: ShellRequest, options: KeyedOptions = {}): LiveStream<ShellOutput> {
    return this.transport.events({ route: ROUTES.shell, json: request, options });
  }

  /** Runs an image that takes JSON and answers with JSON. A step that fails is an `ApiError`. */
  containerStep(request: ContainerRequest, options: KeyedOptions = {}): Promise<ContainerOutput> {
    return this.transport.json({ route: ROUTES.containerStep, json: request, options });
  }

  /** As `containerStep`, with the output as it comes. */
  streamContainerStep(request: ContainerRequest, options: KeyedOptions = {}): LiveStream<ContainerOutput> {
    return this.transport.events({ route: ROUTES.containerStep, json: request, options });
  }

  /** Pushes the stored patch of a job. No command runs, and a repeat gives the same commit. */
  push(jobId: string, request: PushRequest, options: CallOptions = {}): Promise<ShellOutput> {
    return this.transport.json({ route: ROUTES.push, segments: { id: jobId }, json: request, options });
  }

  /** As `push`, with its phases as they come. */
  streamPush(jobId: string, request: PushRequest, options: CallOptions = {}): LiveStream<ShellOutput> {
    return this.transport.events({ route: ROUTES.push, segments: { id: jobId }, json: request, options });
  }

  /** Opens a session, which the caller must close. With `fromJob`, it starts where that job ended. */
  async openSession(request: SessionRequest, options: KeyedOptions = {}): Promise<Session> {
    const info = await this.transport.json<SessionInfo>({ route: ROUTES.openSession, json: request, options });
    return new Session(this.transport, info);
  }

  /**
   * Opens a session for `work`, and closes it however `work` ends.
   * The options apply only to the opening, so that an abort cannot leave the session open.
   */
  async withSession<Value>(
    request: SessionRequest,
    work: (session: Session) => Value | PromiseLike<Value>,
    options: KeyedOptions = {},
  ): Promise<Value> {
    const session = await this.openSession(request, options);
    let value: Value;
    try {
      value = await work(session);
    } catch (error) {
      // A failure to close must not hide the first error. The idle timeout then ends the session.
      await session.close().catch(() => undefined);
      throw error;
    }
    await session.close();
    return value;
  }

  /** A handle on a session that is already open. */
  async getSession(id: string, options: CallOptions = {}): Promise<Session> {
    const info = await this.transport.json<SessionInfo>({ route: ROUTES.getSession, segments: { id }, options });
    return new Session(this.transport, info);
  }

  /** The open sessions of the caller's teams, newest first. */
  async listSessions(options: CallOptions = {}): Promise<Session[]> {
    const list = await this.transport.json<SessionList>({ route: ROUTES.listSessions, options });
    return list.sessions.map((info) => new Session(this.transport, info));
  }

  /** One page of jobs, newest first, without their results. */
  listJobs(query: ListJobsQuery = {}, options: CallOptions = {}): Promise<JobList> {
    return this.transport.json({ route: ROUTES.listJobs, query, options });
  }

  /** Every job that matches, newest first. It asks for `limit` of them at a time. */
  async *allJobs(query: ListJobsQuery = {}, options: CallOptions = {}): AsyncGenerator<Job, void, undefined> {
    let before = query.before;
    // A short page need not be the last, because damaged records are left out of it.
    do {
      const { jobs } = await this.listJobs({ ...query, before }, options);
      yield* jobs;
      before = jobs.at(-1)?.id;
    } while (before !== undefined);
  }

  /** A job, with its result or error once it has ended. */
  getJob(id: string, options: CallOptions = {}): Promise<Job> {
    return this.transport.json({ route: ROUTES.getJob, segments: { id }, options });
  }

  /** Cancels a job, and returns it as it ended. */
  cancelJob(id: string, options: CallOptions = {}): Promise<Job> {
    return this.transport.json({ route: ROUTES.cancelJob, segments: { id }, options });
  }

  /** Cancels all of a team's jobs and sessions, and waits for them to end. */
  cancelTeam(team: string, options: CallOptions = {}): Promise<CancelledJobs> {
    return this.transport.json({ route: ROUTES.cancelTeam, query: { team }, options });
  }

  /** Answers a job's `confirmPush` event, and so lets that attempt at its push go ahead. */
  confirmPush(id: string, attempt: number, options: CallOptions = {}): Promise<Job> {
    return this.transport.json({ route: ROUTES.confirmPush, segments: { id }, query: { attempt }, options });
  }

  /** Follows a job to its end. A hang-up leaves it running, and the `offset` events say where to resume. */
  followJob(
    id: string,
    query: FollowJobQuery = {},
    options: CallOptions = {},
  ): LiveStream<ShellOutput | ContainerOutput> {
    return this.transport.events({ route: ROUTES.followJob, segments: { id }, query, options });
  }

  /** A stored log, patch, kept file or provenance. */
  readArtifact(id: string, query: GetArtifactQuery = {}, options: CallOptions = {}): Promise<Buffer> {
    return this.transport.bytes({ route: ROUTES.getArtifact, segments: { id }, query, options });
  }

  /** As `readArtifact`, for an artifact of any size. */
  streamArtifact(
    id: string,
    query: GetArtifactQuery = {},
    options: CallOptions = {},
  ): AsyncGenerator<Buffer, void, undefined> {
    return this.transport.chunks({ route: ROUTES.getArtifact, segments: { id }, query, options });
  }

  /** Each branch's copy of the caches that match, the last used first. */
  async listCaches(query: ListCachesQuery = {}, options: CallOptions = {}): Promise<CacheCopy[]> {
    const list = await this.transport.json<CacheList>({ route: ROUTES.listCaches, query, options });
    return list.caches;
  }

  /** Removes the copies that match, and returns them. The query `{}` matches all of the caller's. */
  async clearCaches(query: ClearCachesQuery, options: CallOptions = {}): Promise<CacheCopy[]> {
    const list = await this.transport.json<CacheList>({ route: ROUTES.clearCaches, query, options });
    return list.caches;
  }

  /** Sends a request to a server, with the key of one of the team's credentials. */
  forward(request: ForwardRequest, options: CallOptions = {}): Promise<ForwardedResponse> {
    return forward(this.transport, request, options);
  }

  /** A runner that cannot take steps answers with an `ApiError`. */
  health(options: CallOptions = {}): Promise<Health> {
    return this.transport.json({ route: ROUTES.health, options });
  }

  /** What the caller's teams may do. */
  policy(options: CallOptions = {}): Promise<PolicyView> {
    return this.transport.json({ route: ROUTES.policy, options });
  }

  /** The runner's metrics, in the OpenMetrics text format. */
  async metrics(options: CallOptions = {}): Promise<string> {
    const bytes = await this.transport.bytes({ route: ROUTES.metrics, options });
    return bytes.toString();
  }

  /** The runner's own OpenAPI description. */
  openapi(options: CallOptions = {}): Promise<Record<string, unknown>> {
    return this.transport.json({ route: ROUTES.description, options });
  }
}

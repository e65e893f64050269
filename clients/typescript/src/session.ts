// A handle on an open session: its commands, its files and its commits.

import { Command } from "./command.js";
import type { LiveStream } from "./events.js";
import {
  ROUTES,
  type CommandList,
  type CommitRequest,
  type Directory,
  type ExecRequest,
  type Job,
  type SessionCommand,
  type SessionInfo,
  type ShellOutput,
  type Written,
} from "./generated.js";
import type { Call, CallOptions, KeyedOptions, Transport } from "./transport.js";
import type { Content } from "./upload.js";

type Program = { command: string; argv?: undefined } | { argv: string[]; command?: undefined };

/** A script for `sh -c`, or a request that has either `command` or `argv`. */
export type Exec = string | (ExecRequest & Program);

/**
 * Get one from `Sandstep.withSession`, `openSession` or `getSession`.
 * A relative path starts from the session's working directory.
 */
export class Session {
  /** It is also the id of the session's job. */
  readonly id: string;

  constructor(
    private readonly transport: Transport,
    /** The session as it was when this handle was made. */
    readonly info: SessionInfo,
  ) {
    this.id = info.sessionId;
  }

  /** The session as it is now. This does not count as a use of it. */
  describe(options: CallOptions = {}): Promise<SessionInfo> {
    return this.transport.json(this.call(ROUTES.getSession, options));
  }

  /** Runs a command to its end. An exit code other than 0 is no error. An abort kills the command. */
  exec(exec: Exec, options: CallOptions = {}): Promise<SessionCommand> {
    return this.transport.json({ ...this.call(ROUTES.exec, options), json: requestOf(exec) });
  }

  /** As `exec`, with the output as it comes. Leaving the loop early kills the command. */
  streamExec(exec: Exec, options: CallOptions = {}): LiveStream<SessionCommand> {
    return this.transport.events({ ...this.call(ROUTES.exec, options), json: requestOf(exec) });
  }

  /** Starts a command in the background. */
  async start(exec: Exec, options: CallOptions = {}): Promise<Command> {
    const started = await this.exec({ ...requestOf(exec), background: true }, options);
    return this.command(started.commandId);
  }

  /** A handle on the command of this number. It sends no request. */
  command(commandId: number): Command {
    return new Command(this.transport, this.id, commandId);
  }

  /** The commands, oldest first, without their output. */
  async listCommands(options: CallOptions = {}): Promise<SessionCommand[]> {
    const list = await this.transport.json<CommandList>(this.call(ROUTES.listCommands, options));
    return list.commands;
  }

  /** A whole file, with the session's secrets masked. */
  readFile(path: string, options: CallOptions = {}): Promise<Buffer> {
    return this.transport.bytes({ ...this.call(ROUTES.readFile, options), query: { path } });
  }

  /** As `readFile`, for a file of any size. */
  streamFile(path: string, options: CallOptions = {}): AsyncGenerator<Buffer, void, undefined> {
    return this.transport.chunks({ ...this.call(ROUTES.readFile, options), query: { path } });
  }

  /** Writes a file, and makes the directories above it. Nothing changes unless all the content arrives. */
  writeFile(path: string, content: Content, options: CallOptions = {}): Promise<Written> {
    return this.transport.json({ ...this.call(ROUTES.writeFile, options), query: { path }, content });
  }

  listDirectory(path = ".", options: CallOptions = {}): Promise<Directory> {
    return this.transport.json({ ...this.call(ROUTES.listDirectory, options), query: { path } });
  }

  /** The changes since the last commit, as a patch for `git apply`. It is bytes, as a file need not be UTF-8. */
  diff(options: CallOptions = {}): Promise<Buffer> {
    return this.transport.bytes(this.call(ROUTES.diff, options));
  }

  /** As `diff`, for a patch of any size. */
  streamDiff(options: CallOptions = {}): AsyncGenerator<Buffer, void, undefined> {
    return this.transport.chunks(this.call(ROUTES.diff, options));
  }

  /** Commits and pushes those changes. Check `passed`. The commit goes on after an abort. */
  commit(request: CommitRequest = {}, options: KeyedOptions = {}): Promise<ShellOutput> {
    return this.transport.json({ ...this.call(ROUTES.commit, options), json: request });
  }

  /** As `commit`, with its phases as they come. */
  streamCommit(request: CommitRequest = {}, options: KeyedOptions = {}): LiveStream<ShellOutput> {
    return this.transport.events({ ...this.call(ROUTES.commit, options), json: request });
  }

  /** Ends the session, and returns its job. Work that was not committed is the job's patch. It may be repeated. */
  close(options: CallOptions = {}): Promise<Job> {
    return this.transport.json(this.call(ROUTES.closeSession, options));
  }

  private call(route: Call["route"], options: KeyedOptions): Call {
    return { route, segments: { id: this.id }, options };
  }
}

function requestOf(exec: Exec): ExecRequest & Program {
  return typeof exec === "string" ? { command: exec } : exec;
}

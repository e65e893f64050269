// A handle on one command of a session.

import { resultOf, type LiveStream } from "./events.js";
import { ROUTES, type SendInputQuery, type SessionCommand, type TerminalSize, type Written } from "./generated.js";
import type { Call, CallOptions, Transport } from "./transport.js";
import type { Content } from "./upload.js";

/** Get one from `Session.start` or `Session.command`. Aborting one of its calls leaves the command running. */
export class Command {
  constructor(
    private readonly transport: Transport,
    readonly sessionId: string,
    /** A session's commands are numbered from 1. */
    readonly id: number,
  ) {}

  /** The command's state, with its output so far. */
  describe(options: CallOptions = {}): Promise<SessionCommand> {
    return this.transport.json(this.call(ROUTES.getCommand, options));
  }

  /** Its output from the start, and then how it ended. */
  follow(options: CallOptions = {}): LiveStream<SessionCommand> {
    return this.transport.events(this.call(ROUTES.getCommand, options));
  }

  /** Waits for its end, and returns it with the output that the runner has kept. */
  async wait(options: CallOptions = {}): Promise<SessionCommand> {
    await resultOf(this.follow(options));
    return this.describe(options);
  }

  /** Sends input to a command that has `openStdin` or a `terminal`. */
  write(content: Content, query: SendInputQuery = {}, options: CallOptions = {}): Promise<Written> {
    return this.transport.json({ ...this.call(ROUTES.sendInput, options), query, content });
  }

  /** Ends its input. A terminal gets Ctrl-D. */
  async closeInput(options: CallOptions = {}): Promise<void> {
    await this.write("", { close: true }, options);
  }

  /** Changes the size of its terminal. */
  resize(size: TerminalSize, options: CallOptions = {}): Promise<TerminalSize> {
    return this.transport.json({ ...this.call(ROUTES.resize, options), json: size });
  }

  /** Kills it and its children, and returns it as it ended. */
  kill(options: CallOptions = {}): Promise<SessionCommand> {
    return this.transport.json(this.call(ROUTES.killCommand, options));
  }

  private call(route: Call["route"], options: CallOptions): Call {
    return { route, segments: { id: this.sessionId, commandId: this.id }, options };
  }
}

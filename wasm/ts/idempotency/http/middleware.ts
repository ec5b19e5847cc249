import { DEFAULT_BODY_LIMIT, EXECUTION_STEPS } from "../../generated/idempotency.constants.js";
import { Admission, AdmissionStep, GeneratedResponse, joinPayload } from "../../generated/idempotency.js";
import { TimeoutError } from "../../runtime/errors.js";
import { getScope } from "../../runtime/scope.js";
import { checkOptions, describeType } from "../../runtime/validation.js";
import { EMPTY_BYTES } from "../bytes.js";
import { Execution } from "../execution.js";
import { Idempotency } from "../idempotency.js";
import type { Finding } from "../options.js";
import type { Awaitable } from "../repository.js";
import type { Run } from "../run.js";
import { omitEncodedLength, recordResponse } from "./fetch-body.js";
import { type HeaderList, ResponseRecorder } from "./recorder.js";
import { deferDisconnect } from "./request-signal.js";

/** The options of the middleware for `Idempotency-Key`. */
export interface IdempotencyKeyOptions<Req> {
  /** Whether to reject a POST or PATCH that has no key. By default it is passed to the handler. */
  required?: boolean | ((request: Req) => boolean);
  /** Identifies the caller, so that none receives another's response. Without it, a retry must have the same credential headers. */
  caller?: (request: Req) => Awaitable<string | number>;
  /** The maximum body size of a request that has a key, in bytes. 1 MiB by default. */
  bodyLimit?: number;
  /** The URL of your documentation on keys, sent as the `type` of each problem. */
  documentation?: string;
}

/** A host-independent view of a request. */
export interface RequestView {
  readonly method: string;
  /** The path and the query. */
  readonly target: string;
  /** Names are in lower case. */
  readonly headers: HeaderList;
  /** The name in the client's TLS certificate, if it presented one. */
  readonly clientName: string | undefined;
  /** Returns the body, or a prefix of at least `maxLength` bytes, without consuming it. */
  peekBody(maxLength: number): Promise<Uint8Array>;
}

/** A replay or a problem, which the middleware sends instead of the handler's response. */
export interface MiddlewareResponse {
  readonly status: number;
  readonly headers: HeaderList;
  readonly body: Uint8Array;
}

/**
 * Calls the application, and resolves when `recorder` has its response. An adapter that sends the head before
 * that calls `announceStatus` first.
 */
export type RecordingHandler = (
  recorder: ResponseRecorder,
  announceStatus: (status: number) => void,
) => Promise<void>;

const runs = new WeakMap<object, Run>();

/**
 * Finds the idempotent call that is handling a request.
 * @param request The request that the handler received.
 * @returns The call, or `undefined` if the request has no key.
 */
export const runOf = (request: object): Run | undefined => runs.get(request);

function takeResponse(generated: GeneratedResponse): MiddlewareResponse {
  const { status, headers, body } = generated;
  generated.free();
  const pairs = Array.from({ length: headers.length / 2 }, (_, index) =>
    headers.slice(index * 2, index * 2 + 2),
  );
  return { status, headers: pairs as HeaderList, body };
}

/** The I/O loop that the fetch and Node middleware share. */
export class BaseMiddleware<Req extends object> {
  readonly #once: Idempotency;
  readonly #options: IdempotencyKeyOptions<Req>;
  readonly #bodyLimit: number;
  readonly #documentation: string;

  constructor(once: Idempotency, options: IdempotencyKeyOptions<Req>) {
    if (!(once instanceof Idempotency)) {
      throw new TypeError(`the first argument must be an Idempotency, got ${describeType(once)}`);
    }
    checkOptions(options, ["required", "caller", "bodyLimit", "documentation"]);
    const { bodyLimit = DEFAULT_BODY_LIMIT, documentation = "" } = options;
    if (typeof documentation !== "string") {
      throw new TypeError(`documentation must be a URL string, got ${describeType(documentation)}`);
    }
    if (!Number.isSafeInteger(bodyLimit) || bodyLimit < 0) {
      throw new RangeError(`bodyLimit must be a non-negative integer, got ${String(bodyLimit)}`);
    }
    this.#once = once;
    this.#options = options;
    this.#bodyLimit = bodyLimit;
    this.#documentation = documentation;
  }

  /**
   * Returns `undefined` synchronously if the request passes through. Otherwise it resolves with the response
   * to send, or with `undefined` if `handler` ran.
   */
  handleRequest(
    request: Req,
    view: RequestView,
    handler: RecordingHandler,
  ): Promise<MiddlewareResponse | undefined> | undefined {
    const { required = false } = this.#options;
    const headers = omitEncodedLength(view.headers).flat();
    // The core reads credentials from headers. No client can send this name, since it has a colon.
    if (view.clientName) headers.push("tls:client-cert", view.clientName);
    const admission = new Admission(view.method, headers, this.#bodyLimit);
    if (admission.pollStep() === AdmissionStep.CheckRequired) {
      admission.handleRequired(!!(typeof required === "function" ? required(request) : required));
    }
    if (admission.pollStep() === AdmissionStep.PassThrough) return void admission.free();
    return this.#admitRequest(admission, request, view, handler);
  }

  async #admitRequest(admission: Admission, request: Req, view: RequestView, handler: RecordingHandler) {
    try {
      let body: Uint8Array = EMPTY_BYTES;
      if (admission.pollStep() === AdmissionStep.ReadBody) {
        body = await view.peekBody(admission.getMaxReadLength());
        admission.handleBody(body.length);
      }
      const rejection = admission.getRejection(this.#documentation);
      if (rejection) return takeResponse(rejection);
      const { caller } = this.#options;
      if (caller) admission.handleCaller(toCallerName(await caller(request)));
      return this.#executeRequest(
        request,
        admission.getRecordKey(),
        joinPayload(view.method, view.target, body),
        admission.getCredentials(),
        handler,
      );
    } finally {
      admission.free();
    }
  }

  async #executeRequest(
    request: Req,
    key: string,
    payload: Uint8Array,
    credentials: Uint8Array | undefined,
    handler: RecordingHandler,
  ) {
    const { context, options } = this.#once;
    const { releaseOn, marksEffect, onUnknown } = options;
    const record = context.repository.openRecord(key, payload, { credentials });
    const recorder = new ResponseRecorder(context.repository.clock, () =>
      execution.stopHandler(
        new TimeoutError("the handler did not finish in time after the client disconnected"),
      ),
    );
    const execution = new Execution(context, record, {
      releaseOn,
      marksEffect,
      onUnknown:
        typeof onUnknown === "function"
          ? async (run) => recordFinding(await onUnknown(run), recorder)
          : onUnknown,
      codec: { encode: () => recorder.encodeResponse(credentials), decode: (stored) => stored },
      getStatus: () => recorder.status,
      requestScope: getScope((request as { signal?: AbortSignal }).signal),
    });
    let restoreDisconnect: (() => void) | undefined;
    try {
      const step = await execution.runToCompletion((run) => {
        runs.set(request, run);
        restoreDisconnect = deferDisconnect(request, run);
        return handler(recorder, (status) => execution.announceStatus(status));
      });
      if (step === "failed") throw execution.getError(step);
      if (restoreDisconnect) return undefined;
      const problem = GeneratedResponse.fromStep(EXECUTION_STEPS.indexOf(step), this.#documentation);
      if (problem?.isStoreFailure) context.reportError(execution.getError(step));
      const stored = record.result.kind === "bytes" ? record.result.body : EMPTY_BYTES;
      return takeResponse(problem ?? GeneratedResponse.fromStored(stored, credentials, this.#documentation));
    } finally {
      recorder.free();
      restoreDisconnect?.();
    }
  }
}

/** Rejects `undefined`: as a name, it would let a bug in `caller` expose responses to other callers. */
function toCallerName(name: unknown): string {
  if (typeof name === "string" || Number.isFinite(name)) return `${name}`;
  throw new TypeError(`caller must return a string ("" if anonymous) or a number, got ${describeType(name)}`);
}

async function recordFinding(finding: Finding, recorder: ResponseRecorder): Promise<Finding> {
  if (typeof finding !== "object") return finding;
  if (!(finding?.result instanceof Response)) {
    throw new TypeError(`the result from onUnknown must be a Response, got ${describeType(finding?.result)}`);
  }
  await recordResponse(finding.result, recorder);
  return finding;
}

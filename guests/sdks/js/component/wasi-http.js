// One whole exchange through wasi:http.

/// <reference path="./imports.d.ts" />
/** @import * as wit from "../src/wit.js" */
import { handle } from "wasi:http/outgoing-handler@0.2.10";
import { Fields, OutgoingBody, OutgoingRequest, RequestOptions } from "wasi:http/types@0.2.10";

import { HostError } from "../src/errors.js";

/**
 * @typedef {{method: string, url: URL, headers: string[][], body: Uint8Array, timeoutMs?: number}} Outgoing
 * @typedef {(request: Outgoing) => {status: number, headers: string[][], body: Uint8Array<ArrayBuffer>}} Exchange
 */

const WRITE_BYTES = 4096;
const READ_BYTES = 1n << 20n;
const CASES = ["denied", "not-synced", "bad-connection", "unreachable", "invalid", "other"];

/** @type {Exchange} */
export function exchange(request) {
  // A query may hold a credential.
  const shown = `${request.method} ${request.url.origin}${request.url.pathname}`;
  /** @type {any[]} */
  const held = [];
  const hold = (/** @type {any} */ resource) => (held.push(resource), resource);
  try {
    const outgoing = head(request);
    const body = outgoing.body();
    const options = new RequestOptions();
    if (request.timeoutMs !== undefined) options.setFirstByteTimeout(BigInt(Math.ceil(request.timeoutMs * 1e6)));
    const pending = hold(handle(outgoing, options));
    write(body, request.body);
    hold(pending.subscribe()).block();
    const { tag, val } = pending.get().val;
    if (tag === "err") throw failure(val);
    const response = hold(val);
    const decoder = new TextDecoder();
    /** @type {[string, Uint8Array][]} */
    const entries = hold(response.headers()).entries();
    const headers = entries.map(([name, value]) => [name, decoder.decode(value)]);
    return { status: response.status(), headers, body: read(hold(hold(response.consume()).stream())) };
  } catch (error) {
    const cause = /** @type {any} */ (error)?.payload ? failure(/** @type {any} */ (error).payload) : error;
    throw cause instanceof HostError ? new HostError(cause.type, `${shown}: ${cause.message}`) : cause;
  } finally {
    // A resource must go before the one that it came from.
    held.reverse().forEach(drop);
  }
}

/** @param {any} resource */
function drop(resource) {
  resource[/** @type {any} */ (Symbol).dispose ?? Symbol.for("dispose")]();
}

/** @param {Outgoing} request */
function head({ method, url, headers }) {
  const fields = new Fields();
  for (const [name, value] of headers) {
    try {
      fields.append(name, new TextEncoder().encode(value));
    } catch {
      throw new HostError("invalid", `the header ${name} cannot be set, or has a control character`);
    }
  }
  const outgoing = new OutgoingRequest(fields);
  const scheme = { "https:": "HTTPS", "http:": "HTTP" }[url.protocol];
  try {
    outgoing.setMethod({ tag: "other", val: method });
    outgoing.setScheme({ tag: scheme });
    outgoing.setAuthority(url.host);
    outgoing.setPathWithQuery(url.pathname + url.search);
  } catch {
    throw new HostError("invalid", "it needs a method and a URL like https://example.com/a%20b");
  }
  return outgoing;
}

/**
 * @param {any} body
 * @param {Uint8Array} bytes
 */
function write(body, bytes) {
  const stream = body.write();
  try {
    for (let start = 0; start < bytes.length; start += WRITE_BYTES) {
      stream.blockingWriteAndFlush(bytes.slice(start, start + WRITE_BYTES));
    }
  } catch {
    // The host has stopped reading, and its answer says why.
    return [stream, body].forEach(drop);
  }
  drop(stream);
  OutgoingBody.finish(body, undefined);
}

/** @param {any} stream */
function read(stream) {
  /** @type {Uint8Array[]} */
  const chunks = [];
  try {
    for (;;) chunks.push(stream.blockingRead(READ_BYTES));
  } catch (error) {
    const { payload } = /** @type {any} */ (error);
    if (payload?.tag !== "closed") throw payload ? new HostError("unreachable", "the answer broke off") : error;
  }
  const bytes = new Uint8Array(chunks.reduce((sum, { length }) => sum + length, 0));
  chunks.reduce((at, chunk) => (bytes.set(chunk, at), at + chunk.length), 0);
  return bytes;
}

/** @param {{tag: string, val?: string}} code */
function failure({ tag, val }) {
  const type = tag === "internal-error" ? CASES.find((name) => val?.startsWith(`${name}: `)) : undefined;
  if (!type || !val) return new HostError("invalid", `the request is not valid HTTP: ${tag}`);
  return new HostError(/** @type {wit.Error["tag"]} */ (type), val.slice(type.length + 2));
}

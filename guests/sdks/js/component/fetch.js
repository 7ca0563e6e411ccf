// Replaces the engine's fetch, which reports every failure as a bare NetworkError and so loses the host's reason.

/** @import { Exchange } from "./wasi-http.js" */
import { HostError } from "../src/errors.js";
import { call } from "../src/host.js";

const WITHOUT_BODY = [204, 205, 304];
const OF_THE_CONNECTION = ["connection", "content-length", "keep-alive", "transfer-encoding"];

/** @param {Exchange} exchange */
export function routeFetch(exchange) {
  const deadlines = recordDeadlines();
  globalThis.fetch = async (input, init) => {
    const request = new Request(input, init);
    const signal = init?.signal ?? (input instanceof Request ? input.signal : undefined);
    const url = new URL(request.url);
    if (url.username || url.password) throw new HostError("invalid", "a URL may have no user or password in it");
    const headers = [...request.headers].filter(([name]) => !OF_THE_CONNECTION.includes(name));
    const body = new Uint8Array(await request.arrayBuffer());
    signal?.throwIfAborted();
    const deadline = signal ? deadlines.get(signal) : undefined;
    const timeoutMs = deadline === undefined ? undefined : Math.max(1, deadline - performance.now());

    const answer = call(() => exchange({ method: request.method, url, headers, body, timeoutMs }));
    const { status } = answer;
    const response = new Response(WITHOUT_BODY.includes(status) ? null : answer.body, { status });
    for (const [name, value] of answer.headers) {
      if (name === "content-length" || !OF_THE_CONNECTION.includes(name)) response.headers.append(name, value);
    }
    return Object.defineProperty(response, "url", { value: request.url });
  };
}

/** No timer runs while a request waits, so the host has to be told when a signal's time is up. */
function recordDeadlines() {
  /** @type {WeakMap<AbortSignal, number>} */
  const deadlines = new WeakMap();
  const { timeout, any } = AbortSignal;
  AbortSignal.timeout = (ms) => {
    const signal = timeout.call(AbortSignal, ms);
    deadlines.set(signal, performance.now() + ms);
    return signal;
  };
  AbortSignal.any = (signals) => {
    const signal = any.call(AbortSignal, signals);
    const first = Math.min(...signals.map((each) => deadlines.get(each) ?? Infinity));
    if (first < Infinity) deadlines.set(signal, first);
    return signal;
  };
  return deadlines;
}

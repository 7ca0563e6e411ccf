// The WIT's values, as jco passes them.

import type { Level, SecretKey } from "./types.js";

export type Result<T, E> = { tag: "ok"; val: T } | { tag: "err"; val: E };

export interface Kind {
  apiVersion: string;
  kind: string;
}

export type Cluster =
  | { tag: "local" }
  | { tag: "named"; val: string }
  | { tag: "kubeconfig"; val: SecretKey }
  | { tag: "endpoint"; val: { url: string; token: SecretKey; ca?: SecretKey; options?: string } };

export type Error =
  | { tag: "api"; val: { code: number; reason: string; message: string; details?: string } }
  | {
      tag:
        | "denied"
        | "refused"
        | "policy-failed"
        | "unknown-kind"
        | "not-synced"
        | "bad-connection"
        | "unreachable"
        | "invalid"
        | "other";
      val: string;
    };

/** What a query and an operation have in common. */
export interface Target {
  cluster: Cluster;
  kind: Kind;
  namespace?: string;
}

export interface Query extends Target {
  fields: string[];
  wakeOn?: string[];
  mode: "tracked" | "cached" | "live";
  options?: string;
}

export interface ApiResource {
  kind: Kind;
  plural: string;
  namespaced: boolean;
  preferred: boolean;
  verbs: string[];
}

export type Change =
  | { tag: "create" | "replace" | "merge-patch" | "strategic-patch" | "json-patch"; val: string }
  | { tag: "apply"; val: { object: string; force: boolean } }
  | { tag: "delete"; val: { propagation: string; uid?: string; resourceVersion?: string } };

export interface Operation extends Target {
  name?: string;
  subresource?: string;
  fieldManager?: string;
  change: Change;
  fields: string[];
  options?: string;
}

/** A function that returns a `result` throws its error, as the `payload` of an exception. */
export interface Imports {
  get(query: Query, name: string): string | undefined;
  list(query: Query, selector: string): string[];
  discover(cluster: Cluster): { resources: ApiResource[]; failedGroups: string[] };
  resolve(cluster: Cluster, kind: Kind): ApiResource;
  probe(cluster: Cluster, path: string, timeoutMs: number): { status: number; body: string };
  submit(operations: Operation[]): Result<{ object?: string; changed: boolean }, Error>[];
  log(level: Level, message: string, fields: [string, string][]): void;
  event(subject: { cluster: Cluster; reference: string }, warning: boolean, reason: string, message: string): void;
  measure(metric: string, labels: string[], value: number): void;
  random(length: number): Uint8Array;
  attached(point: string): { module: string; name: string; binding: boolean }[];
  consult(point: string, object: string, context: string): string;
}

export interface ReconcileRequest {
  controller: string;
  namespace?: string;
  name: string;
  object?: string;
  config: string;
  memo?: string;
}

export interface Success {
  againInMs?: bigint;
  memo?: string;
}

export interface Failure {
  message: string;
  terminal: boolean;
  withinMs?: bigint;
}

export interface ReviewRequest {
  policy: string;
  point: string;
  object: string;
  context: string;
  config: string;
}

export type Verdict = { tag: "allow" } | { tag: "deny" | "change"; val: string };

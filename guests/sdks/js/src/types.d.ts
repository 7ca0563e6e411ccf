/// <reference path="./yaml.d.ts" />

import type { Api, HostError, Metric } from "./index.js";

export * from "./index.js";

export interface OwnerReference {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
  controller?: boolean;
  blockOwnerDeletion?: boolean;
}

export interface ObjectMeta {
  name?: string;
  generateName?: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  generation?: number;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  finalizers?: string[];
  ownerReferences?: OwnerReference[];
}

/** What the SDK needs of a type of yours, or of one from a package such as `kubernetes-types`. */
export interface Resource {
  apiVersion?: string;
  kind?: string;
  metadata?: ObjectMeta;
}

/** An object of any kind. An integer past 2^53 in it is a `bigint`. */
export interface KubeObject extends Resource {
  [field: string]: any;
}

/** An object that the API server holds. */
export type Stored<T extends Resource = KubeObject> = T & {
  apiVersion: string;
  kind: string;
  metadata: ObjectMeta & { name: string; uid: string; resourceVersion: string };
};

export interface Condition {
  type: string;
  status: "True" | "False" | "Unknown";
  reason: string;
  message: string;
  observedGeneration?: number;
  lastTransitionTime: string;
}

export interface ReadOptions {
  /** `tracked`, the default, enqueues the key when the answer changes. `cached` does not. `live` asks the server. */
  mode?: "tracked" | "cached" | "live";
  /** JSON pointers, in which `*` stands for every item. Only these come back, with the object's identity. */
  fields?: string[];
  /** The pointers whose change enqueues the key. The default is `fields`. */
  wakeOn?: string[];
}

export interface GetOptions extends ReadOptions {
  /** For a live read. */
  subresource?: string;
}

export interface ListOptions extends ReadOptions {
  /** In the syntax of `kubectl -l`. */
  selector?: string;
  /** For a live read. */
  fieldSelector?: string;
}

export interface WriteOptions {
  subresource?: string;
  /** The default is the Module's name. */
  fieldManager?: string;
  /** The server checks the write and stores nothing. */
  dryRun?: boolean;
  /**
   * This create or replace does not enqueue the key. Any later change of the object still does. A dry run ignores it.
   */
  quiet?: boolean;
  /** A field that the kind does not have fails the write. Otherwise the server drops it. */
  strict?: boolean;
  /** The JSON pointers of the stored object to return. The default is all of it. */
  fields?: string[];
}

export interface ApplyOptions extends WriteOptions {
  /** Whether to take over the fields that others manage. The default is true. */
  force?: boolean;
}

export interface DeleteOptions extends WriteOptions {
  /** The default is `background`. */
  propagation?: "background" | "foreground" | "orphan";
  /** It is a conflict if the object has changed since it was read. */
  ifUnchanged?: boolean;
}

export interface JsonPatchStep {
  op: "add" | "remove" | "replace" | "move" | "copy" | "test";
  path: string;
  from?: string;
  value?: unknown;
}

/** The answer to one write of a batch. */
export interface Written<T extends Resource = KubeObject> {
  error?: HostError;
  /** As stored. There is none after an error, or when a deletion removed it. */
  object?: Stored<T>;
  /** False when the host knows that nothing changed. */
  changed: boolean;
}

/** One key of a Secret in the host's own cluster. */
export interface SecretKey {
  namespace: string;
  name: string;
  key: string;
}

export interface Endpoint {
  url: string;
  token: SecretKey;
  /** The default is the system's roots. */
  ca?: SecretKey;
  proxyURL?: string;
  proxyHeaders?: Record<string, string>;
  /** Needs `allowInsecure` in the connection. */
  insecureSkipTLSVerify?: boolean;
}

export interface ApiResource {
  apiVersion: string;
  kind: string;
  plural: string;
  namespaced: boolean;
  /** Whether this is the best of the versions that serve the resource. */
  preferred: boolean;
  verbs: string[];
}

export interface Discovery {
  resources: ApiResource[];
  /** Groups that did not answer. Their kinds are unknown, not absent. */
  failedGroups: string[];
}

export type Level = "debug" | "info" | "warn" | "error";

/** Checks one value of the config, which is undefined if absent, and returns it or throws. */
export type Setting<T> = (value: unknown, path: string) => T;

/** The values that these settings give. */
export type Config<S> = { [K in keyof S]: S[K] extends Setting<infer T> ? T : never };

/** The key of a reconcile. */
export interface Pass {
  namespace?: string;
  name: string;
  /** What the key's last successful reconcile left. A restart or a swap drops it. */
  memo?: any;
}

/** What a successful reconcile may return. */
export interface Next {
  /** Run again after this long, or sooner if triggered. */
  againInMs?: number;
  /** A hint for the next reconcile, of 64 KiB at most. */
  memo?: unknown;
}

export interface Controller<T extends Resource = KubeObject> {
  name: string;
  /** The kind whose objects are the keys, on its cluster and in its namespace. It needs the verb `list`. */
  primary: Api<T>;
  /** Gets each object that exists, terminating ones too. It must be safe to start over after any call. */
  reconcile(object: Stored<NoInfer<T>>, request: Pass): Next | void | Promise<Next | void>;
  /** Hears of a deletion, unless that happens while no host runs. Clean up with a finalizer or an owner. */
  deleted?(request: Pass): Next | void | Promise<Next | void>;
  /** To watch several, in place of the primary's. */
  namespaces?: string[];
  /** In the syntax of `kubectl -l`. An object that stops matching gets a last reconcile. */
  selector?: string;
  /** The JSON pointers whose change enqueues a key. The default is the whole object. */
  wakeOn?: string[];
  /** An object that holds one of these keeps getting reconciles when it no longer matches the selector. */
  finalizers?: string[];
  /** The longest wait before a retry. The default is five minutes. */
  maxBackoffMs?: number;
  /** The component that its Events name. The default is its name. */
  eventSource?: string;
  /** The host's series about its reconciles are also served with this prefix and this `controller` label. */
  metricsAlias?: { prefix: string; controller: string };
}

export type Verdict<T = KubeObject> =
  { type: "allow" } | { type: "deny"; reason: string } | { type: "change"; object: T };

/** Where a policy is asked, and what it is told there. */
export interface Review<C = Admission> {
  point: string;
  context: C;
}

export interface Policy<T = KubeObject, C = Admission> {
  name: string;
  /** It can read within the Module's grant, and can never write. What it throws is no verdict, but a failure. */
  review(object: T, review: Review<C>): Verdict<NoInfer<T>> | Promise<Verdict<NoInfer<T>>>;
  /** Where it wants to be asked. Only the Module attaches. */
  attachments?: Attachment[];
}

/** An entry of a Module's `spec.policies` without its name. The CRD explains each field. */
export interface Attachment {
  point: string;
  order?: number;
  failurePolicy?: "Fail" | "Ignore";
  monitor?: boolean;
  timeoutSeconds?: number;
  match?: {
    namespaces?: string[];
    rules?: { apiGroups: string[]; resources: string[]; verbs: string[] }[];
    [field: string]: unknown;
  };
  webhook?: { mutating?: boolean; [field: string]: unknown };
}

/** An entry of a Module's `spec.permissions`. */
export interface Permission {
  cluster?: string;
  connection?: string;
  namespaces?: string[];
  apiGroups?: string[];
  resources?: string[];
  resourceNames?: string[];
  nonResourceURLs?: string[];
  points?: string[];
  verbs?: string[];
}

/** An entry of a Module's `spec.connections`. */
export interface Connection {
  name: string;
  namespaces?: string[];
  secretNames?: string[];
  keys: string[];
  servers: string[];
  allowInsecure?: boolean;
}

/** An entry of a Module's `spec.http`, which allows requests with `fetch`. */
export interface HttpRule {
  /** Prefixes, such as `https://dns.example.com/v1/`. */
  urls: string[];
  methods: string[];
}

/** A place where the module's controllers let policies have a say. */
export interface Point {
  name: string;
  /** The JSON Schema of the object. */
  schema: object | boolean;
  contextSchema?: object | boolean;
  /** JSON pointers into the object, or into each of its items, that a change may not alter. */
  identity?: string[];
  /** Points below `/object` or `/context`, to the metadata that attachments are matched against. */
  matchOn?: string;
}

/** All that a guest is. */
export interface Description {
  controllers?: Controller<any>[];
  policies?: Policy<any, any>[];
  permissions?: Permission[];
  connections?: Connection[];
  http?: HttpRule[];
  points?: Point[];
  /** CustomResourceDefinitions for the host to install, as objects or as YAML text. */
  crds?: (object | string)[];
  metrics?: Metric[];
  /** Kinds that `wasmfleet status` shows. */
  overview?: Api<any>[];
}

/** The context at the point `admission`: the AdmissionRequest without its object. */
export interface Admission {
  uid: string;
  operation: "CREATE" | "UPDATE" | "DELETE" | "CONNECT";
  kind: { group: string; version: string; kind: string };
  resource: { group: string; version: string; resource: string };
  subResource?: string;
  namespace?: string;
  name?: string;
  userInfo: { username?: string; uid?: string; groups?: string[]; extra?: Record<string, string[]> };
  oldObject?: KubeObject | null;
  dryRun?: boolean;
}

/** The object at the point `write`. It cannot be changed. */
export interface Operation {
  verb: "create" | "update" | "patch" | "delete";
  change: "create" | "replace" | "apply" | "mergePatch" | "strategicPatch" | "jsonPatch" | "delete";
  cluster?: string | null;
  connection?: string | null;
  apiVersion: string;
  kind: string;
  resource: string;
  subresource?: string | null;
  namespace?: string | null;
  name?: string | null;
  dryRun: boolean;
  /** The object, the patch, or the DeleteOptions. */
  body: any;
}

/** The context at the point `write`: the reconcile that writes. */
export interface Writer {
  module: string;
  controller: string;
  namespace?: string | null;
  name: string;
}

/** An item of the object at the point `fleet/clusters`. */
export interface Member {
  name: string;
  labels: Record<string, string>;
}

/** The context at the points `fleet/clusters`, `fleet/manifests` and `fleet/scores`. */
export interface Placing {
  placement: KubeObject;
  currentTargets: string[];
  /** At `fleet/manifests`, the member that they are for. */
  cluster?: Member | null;
}

/** An item of the object at the point `fleet/scores`. */
export interface Candidate extends Member {
  /** By the names that a property selector uses. */
  properties: Record<string, string>;
  /** What the placement's preferences and the earlier policies have given it. Higher is better. */
  score: number;
}

/** A rollout goes on, waits or fails. With no rule for the kind, it waits for `unavailablePeriodSeconds`. */
export type HealthState = "Available" | "NotYet" | "Failed" | "Unknown";

/** The object at the point `fleet/health`, as the member has it. */
export interface LiveObject extends KubeObject {
  /** What the built-in rules and the earlier policies make of it. */
  health: { state: HealthState; reason: string };
}

/** The context at the point `fleet/health`. */
export interface Applying {
  /** The member's name. */
  cluster: string;
}

/** The object at the point `fleet/gate`: a member that changes, unless there are holds or failures. */
export interface Gate {
  cluster: Member;
  /** The name of the resource snapshot that it has, or null if it is new to the placement. */
  oldSnapshot: string | null;
  /** The one that it is to get. It is the same if only overrides change. */
  newSnapshot: string;
  /** The members on which the change is available. Times are in RFC 3339. */
  done: { name: string; since: string }[];
  holds: { until: string; reason: string }[];
  failures: string[];
}

/** The context at the point `fleet/gate`. */
export interface Gating {
  placement: KubeObject;
  /** The name of the staged update run, or null for a rolling update. */
  run: string | null;
  /** The hub's time. A test case can set it. */
  now: string;
}

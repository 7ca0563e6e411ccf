//! Runs Modules: their life cycle, their work queues, and the calls in which a guest meets the clusters under its grant.
//!
//! The folders are layers. Each imports only those that are listed above it here, and a test enforces that.
//!
//! | Layer | Holds |
//! |---|---|
//! | `util` | The clock, randomness, rate limits, text, diffs, masking, URLs and the HTTP server |
//! | `api` | The types of the CRDs |
//! | `grant`, `queue`, `telemetry` | Permission checks, the work queue, and logs, Events, metrics and spans |
//! | `revision` | A loaded revision as data, and every decision about its probation |
//! | `context` | What lives as long as the host, and as long as a Module |
//! | `call` | One guest call: a reconcile or a review, real or as a dry run |
//! | `controller`, `preview`, `admission` | The three callers of guests |
//! | `lifecycle` | From a Module object to a revision that serves, and back to its status |
//! | `engine`, `harness` | The two entry points, for `wasmfleet run` and for commands that use the engine by themselves |

mod admission;
pub mod api;
mod call;
mod context;
mod controller;
mod engine;
mod grant;
pub mod harness;
mod lifecycle;
mod preview;
mod queue;
mod revision;
mod telemetry;
mod util;

pub use api::{Connection, HttpRule, Rule};
pub use call::{CONFIG_REFUSED, describe, recording};
pub use context::{Builtin, Election, KindCondition, Options, PresetModule, SourcePolicy, WebhookOptions};
pub use engine::Engine;
pub use lifecycle::{code_chunks, crd_incompatibility, download, host_rules, upload};
pub use revision::Description;
pub use telemetry::{LogLevels, Tracing};
pub use util::diff::{differing_fields, member_patch, yaml_diff};
pub use util::http;
pub use util::text::{one_line, printable};

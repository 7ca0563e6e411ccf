//! Runs Modules: their life cycle, their queues, and the passes in which a guest meets the clusters under its grant.
//!
//! Data flows one way: watch, cache, tracking, queue, pass, grant, policies, write, and back to the cache.

mod admission;
pub mod api;
mod description;
mod dice;
mod difference;
mod election;
mod engine;
mod failpoint;
mod grant;
mod housekeeping;
mod journal;
mod lifecycle;
mod mask;
mod pass;
mod policy;
mod preview;
mod primary;
#[cfg(test)]
mod promise;
mod queue;
pub mod recording;
pub mod rig;
mod runner;
mod server_version;
mod telemetry;

pub use admission::WebhookOptions;
pub use description::{CONFIG_REFUSED, Description, describe};
pub use difference::{differing_fields, yaml_diff};
pub use election::Election;
pub use engine::{Builtin, Engine, Options};
pub use grant::{Connection, Rule};
pub use lifecycle::authorization::host_rules;
pub use lifecycle::presets::PresetModule;
pub use lifecycle::source::SourcePolicy;
pub use lifecycle::stored_code::{download, upload};
pub use telemetry::{LogLevels, Tracing, one_line, printable};

//! Runs Modules: their life cycle, their queues, and the passes in which a guest meets the clusters under its grant.
//!
//! Data flows one way: watch, cache, tracking, queue, pass, grant, policies, write, and back to the cache.

mod admission;
pub mod api;
mod description;
mod engine;
mod grant;
mod lifecycle;
mod pass;
mod policy;
mod preview;
mod primary;
mod queue;
mod runner;
mod telemetry;

pub use admission::WebhookOptions;
pub use description::{Description, describe};
pub use engine::{Builtin, Engine, Options};
pub use grant::{Connection, Rule};
pub use lifecycle::presets::PresetModule;
pub use lifecycle::source::SourcePolicy;
pub use lifecycle::stored_code::upload;

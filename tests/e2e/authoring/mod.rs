mod checks;
mod conformance;
mod controller_runtime;
pub mod debugging;
mod files;
mod snapshots;
pub mod templates;
mod tutorials;
mod updating;

mod checks;
mod conformance;
mod controller_runtime;
mod debugging;
mod files;
mod snapshots;
mod templates;

//! The end-to-end suites: the real binary and real components, against real API servers.
//!
//! They are one test binary, so that they share control planes and link once. `make e2e ONLY=name` runs a part.

mod authoring;
mod calling;
mod commands;
mod compat;
mod dashboard;
mod engine;
mod faults;
mod fleet;
mod guards;
mod operator;
mod parsers;
mod policies;
mod service_clusters;
mod services;
mod support;
mod swaps;
mod v1beta1;

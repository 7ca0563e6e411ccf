//! Fails on a change that would break a script or a guest that was written for a frozen release.

mod commands;
#[path = "../../../../tests/promise/releases.rs"]
#[allow(dead_code, reason = "other crates use the rest")]
mod releases;
mod wit;

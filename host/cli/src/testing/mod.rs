//! `wasmfleet test`: cases, run on a real control plane, undisturbed and disturbed.

mod bench;
mod case;
mod checks;
mod comparison;
mod expectation;
mod from_recording;
pub mod junit;
mod pattern;
mod review;
mod run;
mod services;
mod world;

pub use self::bench::{Bench, Subject};
pub use self::case::Suite;
pub use self::checks::{Outcome, check};
pub use self::from_recording::case_from;

/// The fields of `metadata` that nobody writes.
pub const SET_BY_THE_SERVER: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "deletionGracePeriodSeconds"];

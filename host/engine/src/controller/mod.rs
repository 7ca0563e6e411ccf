//! Runs one Module's keys. The queue and the tracked reads belong to the Module, so they outlive each revision.

mod probation;
mod runner;
mod serving;
pub mod work_item;

pub(crate) use self::probation::evaluate_probation;
pub(crate) use self::runner::Runner;
pub(crate) use self::serving::Serving;

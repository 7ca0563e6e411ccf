//! One call of a guest, and all that the guest can reach during it.

mod allowance;
mod cached;
mod consult;
mod context;
mod convert;
mod deletions;
mod describe;
pub mod dry_run;
mod effects;
mod guest_call;
mod http;
mod outcome;
mod read;
mod recorder;
pub mod recording;
mod rerun;
pub mod review;
mod scheduling;
#[cfg(test)]
mod schema_tests;
mod write;

pub(crate) use self::context::{CallContext, Origin};
pub use self::describe::{CONFIG_REFUSED, describe};
pub(crate) use self::effects::Effects;
pub(crate) use self::guest_call::GuestCall;
pub(crate) use self::http::dry_run::{Exchanges, Sending};
pub(crate) use self::outcome::{Ended, Outcome};
pub(crate) use self::rerun::Rerun;

//! From a Module object to a revision that serves, and back to its status.

mod assessment;
pub(crate) mod authorization;
mod candidate;
mod charge;
mod claim;
mod collection;
pub(crate) mod compatibility;
pub(crate) mod crds;
mod history;
mod loading;
pub(crate) mod presets;
mod probation;
mod revision;
pub(crate) mod source;
mod standby;
mod status;
pub(crate) mod stored_code;
mod supervisor;
mod trial;

pub(crate) use assessment::Standing;
pub(crate) use collection::collect_unused_code;
pub(crate) use revision::Revision;
pub(crate) use supervisor::supervise;
pub(crate) use trial::{ExtraDeletions, Trial};

//! From a Module object to a revision that serves, and back to its status.

mod authorization;
pub(crate) mod crds;
pub(crate) mod presets;
mod revision;
mod status;
pub(crate) mod stored_code;
mod supervisor;

pub(crate) use revision::Revision;
pub(crate) use supervisor::supervise;

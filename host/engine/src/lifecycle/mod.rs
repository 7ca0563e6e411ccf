//! From a Module object to a revision that serves, and back to its status.

mod authorization;
mod collection;
mod crd_compatibility;
pub mod crds;
pub mod election;
mod explanation;
mod housekeeping;
mod inquiries;
pub mod load_revision;
mod load_task;
mod loader;
mod modules;
mod ownership;
pub mod presets;
pub mod server_version;
mod source;
mod status_writes;
mod stored_code;
mod supervisor;

pub use self::authorization::host_rules;
pub(crate) use self::authorization::own_identity;
pub(crate) use self::collection::collect_unused_code;
pub use self::crd_compatibility::crd_incompatibility;
pub(crate) use self::housekeeping::run_housekeeping;
pub(crate) use self::inquiries::answer_inquiries;
pub(crate) use self::modules::supervise_all;
pub use self::stored_code::{code_chunks, download, upload};

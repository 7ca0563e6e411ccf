//! Everything that talks to an API server: connections, discovery, watches, cache, read tracking, writes and Leases.
//!
//! Its transport also serves requests to other HTTP services. This crate knows neither WebAssembly nor grants. Its one rule is that an unknown answer is an [`Error`], never
//! an empty one.

mod backoff;
mod cache;
mod cluster;
mod connection;
mod discovery;
mod error;
mod fence;
mod json;
mod lease;
mod live;
mod object;
mod patch;
mod paths;
mod reads;
mod registry;
mod resource;
mod selector;
mod settings;
mod shrink;
mod simulate;
pub mod text;
mod traffic;
mod typed;
mod unknown_writes;
mod watch;
mod watches;
mod write;
pub mod yaml;

pub use backoff::Backoff;
pub use cache::{Cache, Change, Interest, Target, Watched};
pub use cluster::Cluster;
pub use connection::{
    Egress, Endpoint, KubeconfigSource, Remote, ServiceRequest, Services, check_ca, is_loopback, raise_open_file_limit,
};
pub use discovery::Catalog;
pub use error::{ApiError, Error, Result, with_causes};
pub use fence::{Fence, Term};
pub use lease::Lease;
pub use live::Form;
pub use object::{Object, ObjectKey};
pub use paths::Paths;
pub use reads::{Awaited, Cause, Notifier, Reads, Signal, Subscription};
pub use registry::{Clusters, LOCAL};
pub use resource::{Kind, Resource, Scope};
pub use selector::Selector;
pub use settings::Settings;
pub use shrink::shrink;
pub use simulate::fold_string_data;
pub use traffic::Traffic;
pub use typed::Objects;
pub use watch::Relist;
pub use watches::{RunningWatch, WatchQuota};
pub use write::{Deletion, Mutation, Write, Written};

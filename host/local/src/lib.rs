//! Real Kubernetes control planes as child processes on loopback, for `wasmfleet up` and for the tests.
//!
//! There is no kubelet and no scheduler, so Pods stay Pending.

mod control_plane;
mod credentials;
mod port;
mod process;
mod tools;

pub use control_plane::{ControlPlane, Options};
pub use credentials::{User, write_private};
pub use port::Port;
pub use process::Process;
pub use tools::{Tools, cache_dir};

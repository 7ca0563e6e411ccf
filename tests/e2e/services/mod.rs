//! MultiClusterService, from a hub to real members.

mod execution;
mod lifecycle;
mod members;
mod networks;
mod owning;
mod sharing;
mod slices;
mod traffic;

//! MultiClusterService, from a hub to real members.

mod execution;
mod lifecycle;
mod members;
mod sharing;
mod slices;

//! Karmada's keys, and what its MultiClusterServices and Works mean. The module and the commands share them.

pub mod keys;
mod role;
pub mod sides;

pub use crate::role::Role;

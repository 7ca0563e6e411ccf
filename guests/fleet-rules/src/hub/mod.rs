//! The hub's rules: which objects travel, in which form, and which edits may take them away again.

pub mod authorship;
pub mod exclusions;
pub mod manifest;
pub mod mistakes;
pub mod stays_behind;

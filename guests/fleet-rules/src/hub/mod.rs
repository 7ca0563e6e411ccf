//! The hub's rules: which objects travel, in which form, and which edits may take them away again.

pub mod authorship;
pub mod bindings;
pub mod departures;
pub mod exclusions;
pub mod manifest;
pub mod mistakes;
pub mod policies;
pub mod selecting;
pub mod selection;
pub mod selector;
pub mod settings;
pub mod stays_behind;

//! What keeps a guest in: its limits and its grant. The guest here is the rogue, which has no SDK to hold it back.

mod bounds;
mod code;
mod credentials;
mod deployable;
mod floods;
mod grants;
mod growth;
mod limits;
mod memory;
mod own_objects;
mod policies;
mod rogue;
mod text;
mod wild;

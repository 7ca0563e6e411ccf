//! What the commands and the dashboard know of the fleet's kinds. The engine knows none of them.
//!
//! A [`Reader`] turns a hub's objects into members, placements and shared Services, each with a [`State`]. The decisions
//! are pure functions of those objects.

pub mod api;
pub mod cordon;
pub mod inquiry;
mod members;
mod memo;
pub mod modules;
mod placements;
mod reader;
pub mod rollouts;
mod services;
mod source;
mod state;

pub use crate::members::{Capacity, Member, MemberState, age};
pub use crate::placements::{Cell, Detail, FieldDiff, Pick, Placement, PlacementId, Step, Trouble, TroubleKind};
pub use crate::reader::{Fleet, Kept, Reader, Reading, Revision};
pub use crate::services::{Endpoint, Participant, ServiceCluster, SharedService};
pub use crate::source::{DISCOVERY_PERIOD, Gaps};
pub use crate::state::State;

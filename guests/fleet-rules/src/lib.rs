//! What may be copied from a hub to a member, changed there and deleted there. Every controller that copies objects
//! uses it, whichever API it serves, so that they all give the same answers.

pub mod annotations;
pub mod applier;
mod fleet_api;
pub mod go_json;
pub mod hub;
mod id;
pub mod images;
pub mod jobs;
pub mod json;
mod kind;
pub mod member;
pub mod membership;
pub mod memo;
pub mod messages;
pub mod modules;
pub mod pacing;
pub mod work;

pub use crate::fleet_api::{FleetApi, V1ALPHA1, V1BETA1};
pub use crate::id::{ResourceId, api_version, split_api_version};
pub use crate::kind::Kind;

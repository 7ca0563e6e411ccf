//! What may be copied from a hub to a member, changed there and deleted there. It knows no version of any fleet API, so
//! that every controller which copies objects gives the same answers.

pub mod annotations;
pub mod go_json;
pub mod hub;
mod id;
pub mod images;
pub mod jobs;
pub mod json;
pub mod member;
pub mod messages;

pub use crate::id::{ResourceId, api_version, split_api_version};

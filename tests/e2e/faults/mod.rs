//! A whole fleet under faults, checked against a model that shares nothing with the modules.

mod api;
mod audit;
mod edit;
mod ground;
mod interruptions;
mod mischief;
mod model;
mod observation;
mod rollouts;
mod soak;

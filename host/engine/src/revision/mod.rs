//! A loaded revision as data: its code, what it says of itself, and its probation.

mod carried_crd;
mod description;
mod filter;
mod point;
mod primary;
pub mod probation;
mod schema_cost;

use std::collections::HashMap;
use std::sync::Arc;

use wasmfleet_sandbox::{Guest, Limits};

pub(crate) use self::carried_crd::CarriedCrd;
pub(crate) use self::description::Controller;
pub use self::description::Description;
pub(crate) use self::filter::{Filter, bounded_selector};
pub(crate) use self::point::{CompiledPoint, Point};
pub(crate) use self::primary::{Primary, WatchHealth, check_grant};
use crate::api::{self, Bound, Pin, Record, RevisionSpec};
use crate::grant::Grant;
use crate::telemetry::{GuestMetrics, ReconcileMeter};

pub(crate) struct Revision {
    /// A hash of the spec and the code, since a builtin's code changes with the host.
    pub id: String,
    pub spec: RevisionSpec,
    pub pin: Option<Pin>,
    pub within: Option<Bound>,
    /// Set for a last good revision that keeps its own permissions for dry runs. It sends only what this one may.
    pub bounded: Option<Arc<Revision>>,
    pub config: String,
    pub guest: Guest,
    pub limits: Limits,
    pub grant: Grant,
    pub description: Description,
    pub primaries: Vec<Primary>,
    /// There is one filter and one meter for each controller.
    pub filters: Vec<Filter>,
    pub meters: Vec<ReconcileMeter>,
    pub metrics: GuestMetrics,
    pub points: HashMap<String, Arc<CompiledPoint>>,
}

impl Revision {
    /// Its entry in the status, as active since now.
    pub fn record(&self) -> Record {
        Record {
            id: self.id.clone(),
            digest: self.guest.digest.clone(),
            since: api::timestamp(),
            revision: self.spec.clone(),
            oci: self.pin.clone(),
            within: self.within.clone(),
            overview: self.description.overview.clone(),
        }
    }

    /// Whether the record is of this revision, with the same grant.
    pub fn is_recorded_as(&self, record: &Record) -> bool {
        self.id == record.id && self.within == record.within
    }
}

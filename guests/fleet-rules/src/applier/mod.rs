//! What the appliers of both APIs do alike: keep a Work's record, write its objects, and remove those that leave it.

pub mod intent;
pub mod inventory;
pub mod orphans;
pub mod outcome;
pub mod pruning;
pub mod restored;
pub mod sharing;
pub mod stale;
pub mod step;
pub mod withdrawal;
pub mod writing;

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, MetaExt, Module, ObjectMeta, Permission, Result};

use crate::FleetApi;
use crate::membership::Membership;
use crate::modules::{CODE_CHUNKS, MODULES};

/// The longest wait before a failed Work is tried again.
const MAX_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Applier<'a> {
    pub fleet: &'static FleetApi,
    pub member: &'a Membership,
    pub resync_period: Duration,
    /// Claims, volumes and whatever holds them are deleted like anything else.
    pub deletes_data: bool,
    pub scope: Scope,
}

/// What an applier is responsible for. See [`crate::modules`].
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Everything,
    AllButModules,
    Modules,
}

impl<'a> Applier<'a> {
    /// A module with an applier's permissions, and the controller of AppliedWorks whose Work has gone.
    pub fn module(self) -> Module<'a> {
        let Self { fleet, member, .. } = self;
        let orphans = fleet
            .applied_works
            .controller("applied-work", move |request| orphans::reconcile(self, request))
            .wake_on(&["/metadata/annotations"])
            .max_backoff(self.max_backoff());
        let module = Module::new().controller(orphans);
        let verbs = ["get", "list", "create", "patch", "delete"];
        let module = if self.scope == Scope::Modules {
            module
                .permit(MODULES.permission(&verbs))
                .permit(CODE_CHUNKS.permission(&["get", "create"]))
                .permit(fleet.applied_works.permission(&verbs))
                .permit(Permission::to_resources("", &["namespaces"], &["get"]))
                .permit(Permission::to_resources("apps", &["statefulsets"], &["get"]))
        } else {
            // A Work can hold anything, and a CRD is only deleted once its objects have been listed.
            module.permit(Permission::to_resources("*", &["*"], &verbs))
        };
        module
            // The chart can narrow the rule above to some kinds, and these are needed whichever those are.
            .permit(Permission::to_resources("autoscaling", &["horizontalpodautoscalers"], &["list"]))
            .permit(Permission::to_resources("", &["persistentvolumeclaims"], &["list"]))
            .permit(fleet.other().applied_works.permission(&["list"]))
            .permit(Permission::to_post_events().in_namespace("default"))
            .permit(fleet.applied_works.permission(&["update"]).subresource("status"))
            // It only creates one as a dry run, to learn whether the hub is deleting all of them.
            .permit(member.on_hub(fleet.works.permission(&["get", "list", "create", "patch"])))
            .permit(member.on_hub(fleet.works.permission(&["patch"]).subresource("status")))
            .permit(member.on_hub(fleet.internal_member_clusters.permission(&["get"]).named(&member.name)))
            .permit(member.on_hub(Permission::to_post_events()))
            .overview_of_kind(fleet.applied_works.api_version, fleet.applied_works.name)
    }

    pub fn max_backoff(self) -> Duration {
        MAX_BACKOFF.min(self.resync_period)
    }

    /// The member's Works on the hub.
    pub fn works(self) -> Api<Value> {
        self.member.api(self.fleet.works).managed_by(self.fleet.field_manager)
    }

    /// A patch, so that the manifests are not sent back with every report. A newer generation does not fail it, or a
    /// Work that keeps changing would never get one.
    pub fn write_status(self, work: &ObjectMeta, status: &impl Serialize) -> Result<()> {
        let same_work = json!({"op": "test", "path": "/metadata/uid", "value": work.uid});
        let patch = json!([same_work, {"op": "add", "path": "/status", "value": status}]);
        self.works().json_patch(work.name(), &patch).subresource("status").send()
    }
}

//! Whether a selected object travels, and in which form.

use serde_json::Value;
use wasmfleet_sdk::{Api, Cluster, HostError, Result};

use super::{Rules, Selecting};
use crate::ResourceId;
use crate::annotations::origin_of;
use crate::hub::selection::Evaluation;
use crate::hub::{manifest, stays_behind};
use crate::json::{is_deleting, items, members, remove, text};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Cache,
    Server,
}

impl Selecting<'_> {
    /// Returns None if neither the current nor the earlier rules place the object. `is_placed` is asked about its owner.
    pub(super) fn evaluate(
        &self,
        id: &ResourceId,
        mut object: Value,
        source: Source,
        is_placed: impl Fn(&ResourceId) -> Result<bool>,
    ) -> Result<Option<Evaluation>> {
        let origin = origin_of(text(&object["metadata"]["uid"]));
        let is_listed = self.listed.contains(&id.identity());
        if let Rules::V1beta1 { runs_workloads } = self.query.rules {
            let has_owner = !items(&object["metadata"]["ownerReferences"]).is_empty();
            let stays = match id.group_kind() {
                ("apps", "ReplicaSet" | "ControllerRevision") => has_owner,
                ("", "PersistentVolumeClaim") => runs_workloads && !is_listed,
                _ => false,
            };
            if stays || is_deleting(&object) {
                return Ok(None);
            }
            remove(&mut object, "/metadata/annotations", &["deployment.kubernetes.io/revision"]);
        }
        if id.namespace().is_none() {
            let manifest = Some(manifest::clean(object, &Default::default()));
            return Ok(Some(Evaluation { manifest, origin, ..Evaluation::default() }));
        }
        if stays_behind::is_generated(id, &object) {
            if !is_listed {
                return Ok(None);
            }
        } else if self.has_placed_owner(id, &object, is_placed)? {
            return Ok(Some(Evaluation { is_child: true, origin, ..Evaluation::default() }));
        }
        let mut is_placed = !stays_behind::is_the_hubs_own(id, &object);
        let mut was_placed = !stays_behind::is_skipped_by_kubefleet(id, &object);
        if id.group_kind() == ("", "Endpoints") {
            let services = Api::untyped("v1", "Service").within(id.namespace());
            let services =
                if source == Source::Cache { services.wake_on(&["/spec/selector"]) } else { services.live() };
            if let Some(service) = services.get(&id.name)? {
                is_placed = members(&service["spec"]["selector"]).next().is_none();
                was_placed = false;
            }
        }
        if !is_placed && !was_placed {
            return Ok(None);
        }
        let Some(written) = self.authors.of(&object)? else { return Ok(None) };
        if stays_behind::is_numbered_claim(id) && !written.is_users_claim() && !is_listed {
            return Ok(None);
        }
        let manifest = is_placed.then(|| manifest::clean(object.clone(), &written));
        Ok(Some(Evaluation::new(manifest, manifest::clean_as_kubefleet(object), was_placed, origin)))
    }

    fn has_placed_owner(
        &self,
        id: &ResourceId,
        object: &Value,
        is_placed: impl Fn(&ResourceId) -> Result<bool>,
    ) -> Result<bool> {
        let Some(owner) = stays_behind::controller_of(object) else { return Ok(false) };
        if self.skips_kind(&owner.api_version(), &owner.kind) {
            return Ok(false);
        }
        match Cluster::Local.resolve(&owner.api_version(), &owner.kind) {
            Ok(served) if served.namespaced => is_placed(&ResourceId { namespace: id.namespace.clone(), ..owner }),
            Ok(_) => is_placed(&owner),
            Err(error) if error.is_unknown_kind() || matches!(error.from_host(), Some(HostError::Invalid(_))) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

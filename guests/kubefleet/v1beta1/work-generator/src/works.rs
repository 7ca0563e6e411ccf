//! A binding's Works: their names, their labels, and the stamp that says which snapshot they hold.

use std::collections::BTreeMap;

use fleet_rules::go_json::{encode_in_order, sha256};
use fleet_rules::membership::member_namespace;
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{BINDINGS, WORKS};
use fleet_v1beta1::troubles::EnvelopeId;
use fleet_v1beta1::work::{self, GENERATOR, Work};
use serde::{Deserialize, Serialize};
use wasmfleet_sdk::{Api, MetaExt, Metadata, ObjectMeta, Result, View};

/// A Work without its manifests.
#[derive(Deserialize)]
struct Report(Work);

impl View for Report {
    const FIELDS: &[&str] = &[
        "/metadata/generation",
        "/metadata/labels",
        "/metadata/annotations",
        "/spec/applyStrategy",
        "/spec/reportBackStrategy",
        "/status",
    ];
}

#[derive(Clone, Copy)]
pub struct Works<'a>(pub &'a Binding);

impl<'a> Works<'a> {
    pub fn api(self) -> Api<Work> {
        WORKS.api(Some(&member_namespace(&self.0.spec.target_cluster))).managed_by(GENERATOR)
    }

    pub fn placement_name(self) -> &'a str {
        self.0.metadata.label(keys::PLACEMENT).unwrap_or_default()
    }

    /// Matches the Works of the placement on this member, whichever binding made them.
    pub fn selector(self) -> String {
        work::of_placement(self.placement_name(), self.0.metadata.namespace.as_deref())
    }

    pub fn is_own(self, work: &ObjectMeta) -> bool {
        work.label(keys::BINDING) == Some(self.0.metadata.name())
    }

    /// The binding's own Works without their manifests, and those that a binding which has gone has left behind.
    pub fn list(self) -> Result<Vec<Work>> {
        let mut works = Vec::new();
        for Report(work) in self.api().list_view(&self.selector())? {
            if !work.metadata.is_deleting() && (self.is_own(&work.metadata) || self.is_stranded(&work.metadata)?) {
                works.push(work);
            }
        }
        Ok(works)
    }

    fn is_stranded(self, work: &ObjectMeta) -> Result<bool> {
        let Some(name) = work.label(keys::BINDING).filter(|name| !name.is_empty()) else { return Ok(false) };
        let bindings = BINDINGS.api::<Binding>(&self.0.metadata).wake_on(&[]);
        Ok(bindings.get_view::<Metadata>(name)?.is_none() && bindings.live().get_view::<Metadata>(name)?.is_none())
    }

    pub fn names(self) -> Names {
        Names(match &self.0.metadata.namespace {
            Some(namespace) => format!("{namespace}.{}", self.placement_name()),
            None => self.placement_name().into(),
        })
    }

    pub fn labels(self, index: &str, envelope: Option<&EnvelopeId>) -> BTreeMap<String, String> {
        let metadata = &self.0.metadata;
        let labels = [
            (keys::BINDING, metadata.name()),
            (keys::PLACEMENT, self.placement_name()),
            (keys::PLACEMENT_NAMESPACE, metadata.namespace()),
            (keys::SNAPSHOT_INDEX, index),
            (keys::ENVELOPE_KIND, envelope.map_or("", |it| &it.r#type)),
            (keys::ENVELOPE_NAMESPACE, envelope.map_or("", |it| &it.namespace)),
            (keys::ENVELOPE_NAME, envelope.map_or("", |it| &it.name)),
        ];
        labels
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }

    /// The annotations that say which snapshots a Work was made from.
    pub fn stamp(self) -> Result<[(&'static str, String); 3]> {
        let spec = &self.0.spec;
        Ok([
            (keys::SNAPSHOT_NAME, spec.resource_snapshot_name.clone()),
            (keys::CLUSTER_OVERRIDES_HASH, hash(&spec.overrides.cluster)?),
            (keys::OVERRIDES_HASH, hash(&spec.overrides.namespaced)?),
        ])
    }

    pub fn is_up_to_date(self, work: &ObjectMeta) -> Result<bool> {
        Ok(self.is_own(work) && self.stamp()?.iter().all(|(key, value)| work.annotation(key) == Some(value)))
    }
}

/// Go encodes an empty list as `null`.
fn hash<T: Serialize>(list: &[T]) -> Result<String> {
    Ok(sha256(&encode_in_order(&Some(list).filter(|list| !list.is_empty()))?))
}

/// Holds what all the names of a placement's Works start with.
pub struct Names(pub String);

impl Names {
    /// Part 0 is the master.
    pub fn plain(&self, part: usize) -> String {
        match part {
            0 => format!("{}-work", self.0),
            _ => format!("{}-{}", self.0, part - 1),
        }
    }

    pub fn part_of(&self, name: &str) -> Option<usize> {
        let part = match name.strip_prefix(&self.0)?.strip_prefix('-')? {
            "work" => 0,
            subindex => usize::from(subindex.parse::<u16>().ok()?) + 1,
        };
        (self.plain(part) == name).then_some(part)
    }

    pub fn envelope(&self, part: usize, envelope: &EnvelopeId) -> String {
        let EnvelopeId { r#type, namespace, name } = envelope;
        format!("{}-envelope-{}", self.plain(part), &sha256(&format!("{type}/{namespace}/{name}"))[..16])
    }
}

#[cfg(test)]
mod tests {
    use fleet_v1beta1::binding::NamespacedName;

    use super::*;

    #[test]
    fn names_and_hashes_are_kubefleets() {
        let names = Names("app.web".into());
        let envelope = EnvelopeId { r#type: "ResourceEnvelope".into(), namespace: "app".into(), name: "env".into() };
        assert_eq!(names.envelope(0, &envelope), "app.web-work-envelope-7efbd00be75b5f4b");
        let parts = ["app.web-work", "app.web-0", "app.web-00", "app.web-x-0"].map(|name| names.part_of(name));
        assert_eq!(parts, [Some(0), Some(1), None, None]);

        assert_eq!(hash::<String>(&[]).unwrap(), "74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b");
        assert_eq!(hash(&["cro-1-0"]).unwrap(), "66460d576a34b716ba8a98107c620b059fff15f741475d45bc2f5df06516ca82");
        let namespaced = [NamespacedName { name: "ro-1-0".into(), namespace: "app".into() }];
        assert_eq!(hash(&namespaced).unwrap(), "2c9b237bbf913f16899de22dd80bb79749e110c9cce490eff508277cd81b7845");
    }
}

//! Which override snapshots go with a resource snapshot to each member.

use std::collections::{BTreeMap, BTreeSet};

use fleet_rules::ResourceId;
use fleet_v1beta1::binding::{NamespacedName, OverrideNames};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{OVERRIDE_SNAPSHOTS, OVERRIDES, Pair, RESOURCE_SNAPSHOTS, Source};
use fleet_v1beta1::overrides::{Override, OverrideSnapshot, OverrideSpec};
use fleet_v1beta1::placement::MAX_NAME_LEN;
use fleet_v1beta1::snapshot::{self, ResourceSnapshot};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wasmfleet_sdk::{Error, MetaExt, ObjectMeta, Result, View};

/// A part of a resource snapshot, with only the names of its objects.
#[derive(Deserialize)]
struct Names(ResourceSnapshot);

impl View for Names {
    const FIELDS: &[&str] = &[
        "/spec/selectedResources/*/apiVersion",
        "/spec/selectedResources/*/kind",
        "/spec/selectedResources/*/metadata/name",
        "/spec/selectedResources/*/metadata/namespace",
    ];
}

pub enum Found {
    Settled(Overrides),
    /// The override of this name has no snapshot of its present spec. Going on could deliver what it withholds.
    Unsettled(String),
    /// An override can never have a snapshot, for this reason.
    Unusable(String),
}

/// The latest snapshots that concern a placement's objects, in the order in which they are applied.
pub struct Overrides(Vec<OverrideSnapshot>);

impl Overrides {
    /// `master` is the metadata of a resource snapshot that is whole.
    pub fn find(placement: &ObjectMeta, master: &ObjectMeta, source: Source) -> Result<Found> {
        let objects = objects_in(master)?;
        let namespaces: BTreeSet<_> = objects.iter().filter_map(ResourceId::namespace).collect();
        let concerns = |spec: &OverrideSpec, own: &ObjectMeta| {
            spec.is_for(own, placement) && objects.iter().any(|object| spec.hits(own, object))
        };
        let sources: Vec<Override> = list(OVERRIDES, &namespaces, "", source)?;
        let mut snapshots: Vec<OverrideSnapshot> =
            list(OVERRIDE_SNAPSHOTS, &namespaces, &format!("{}=true", keys::IS_LATEST), source)?;
        snapshots.sort_by_key(OverrideSnapshot::index);
        let key = |it: &ObjectMeta| (it.namespace.clone(), it.label(keys::OVERRIDE).unwrap_or_default().to_owned());
        let latest: BTreeMap<_, _> = snapshots.into_iter().map(|it| (key(&it.metadata), it)).collect();

        for it in sources.iter().filter(|it| !it.metadata.is_deleting()) {
            let (own, name) = (&it.metadata, it.metadata.name());
            if name.len() > MAX_NAME_LEN {
                if concerns(&it.spec, own) {
                    return Ok(Found::Unusable(format!(
                        "the name of the override {name} has over {MAX_NAME_LEN} characters"
                    )));
                }
            } else if !latest.get(&(own.namespace.clone(), name.into())).is_some_and(|snapshot| snapshot.is_of(it)) {
                let earlier = source.of(OVERRIDE_SNAPSHOTS.api(own)).list(&OverrideSnapshot::selector(it))?;
                let newest = earlier.into_iter().max_by_key(OverrideSnapshot::index);
                if concerns(&it.spec, own) || newest.is_some_and(|newest| concerns(&newest.spec.override_spec, own)) {
                    return Ok(Found::Unsettled(name.into()));
                }
            }
        }
        let mut found: Vec<_> =
            latest.into_values().filter(|it| concerns(&it.spec.override_spec, &it.metadata)).collect();
        found.sort_by_key(|it| (it.metadata.namespace.clone(), it.metadata.name.clone()));
        Ok(Found::Settled(Self(found)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One that is ambiguous goes to every member, so that the work generator reports it.
    pub fn names_for(&self, member: &ObjectMeta) -> OverrideNames {
        let mut names = OverrideNames::default();
        for OverrideSnapshot { metadata, spec } in &self.0 {
            let (spec, name) = (&spec.override_spec, metadata.name().to_owned());
            if spec.rules().iter().any(|rule| rule.matches(member.labels())) || spec.ambiguity().is_some() {
                match metadata.namespace.clone() {
                    Some(namespace) => names.namespaced.push(NamespacedName { name, namespace }),
                    None => names.cluster.push(name),
                }
            }
        }
        names
    }
}

fn objects_in(master: &ObjectMeta) -> Result<Vec<ResourceId>> {
    let (api, mut objects) = (RESOURCE_SNAPSHOTS.api::<Value>(master).cached(), Vec::new());
    for name in snapshot::part_names(master) {
        let found = match api.get_view(&name)? {
            None => api.clone().live().get_view(&name)?,
            cached => cached,
        };
        let Names(part) = found.ok_or_else(|| Error::new(format!("the resource snapshot {name} has gone")))?;
        objects.extend(part.spec.selected_resources.iter().map(ResourceId::of));
    }
    Ok(objects)
}

/// Most placements have one namespace, and are then not triggered by the overrides of others.
fn list<K: DeserializeOwned>(
    kinds: Pair,
    namespaces: &BTreeSet<&str>,
    selector: &str,
    source: Source,
) -> Result<Vec<K>> {
    let mut found = source.of(kinds.cluster.api(None)).list(selector)?;
    if !namespaces.is_empty() {
        let only = namespaces.first().copied().filter(|_| namespaces.len() == 1);
        found.extend(source.of(kinds.namespaced.api(only)).list(selector)?);
    }
    Ok(found)
}

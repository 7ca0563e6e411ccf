//! A placement's snapshots of one kind: which is the latest, which comes next, and which are too old.

use std::collections::{BTreeMap, BTreeSet};

use fleet_v1beta1::binding::{Binding, BindingSpec};
use fleet_v1beta1::history::History as Outcomes;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{self, BINDINGS, POLICY_SNAPSHOTS, Pair, RESOURCE_SNAPSHOTS, RUNS};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::run::Run;
use fleet_v1beta1::snapshot::Head;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Error, MetaExt, ObjectMeta, OwnerReference, Result, submit};

pub struct History<'a> {
    placement: &'a Placement,
    kinds: Pair,
    index_label: &'static str,
    /// All parts, by their index. A master has no subindex.
    snapshots: BTreeMap<u64, Vec<ObjectMeta>>,
}

impl<'a> History<'a> {
    pub fn of_policy(placement: &'a Placement) -> Result<Self> {
        Self::read(placement, POLICY_SNAPSHOTS, keys::POLICY_INDEX)
    }

    pub fn of_resources(placement: &'a Placement) -> Result<Self> {
        Self::read(placement, RESOURCE_SNAPSHOTS, keys::RESOURCE_INDEX)
    }

    fn read(placement: &'a Placement, kinds: Pair, index_label: &'static str) -> Result<Self> {
        let mut snapshots = BTreeMap::<_, Vec<_>>::new();
        let listed = kinds.api::<Value>(&placement.metadata).list_view(&kinds::children_of(&placement.metadata))?;
        for Head { metadata } in listed {
            if let Some(index) = metadata.label(index_label).and_then(|index| index.parse().ok()) {
                snapshots.entry(index).or_default().push(metadata);
            }
        }
        Ok(Self { placement, kinds, index_label, snapshots })
    }

    pub fn api<K>(&self) -> Api<K> {
        self.kinds.api(&self.placement.metadata)
    }

    /// Newest first.
    pub fn masters(&self) -> impl Iterator<Item = &ObjectMeta> {
        self.snapshots.values().rev().flatten().filter(|part| part.annotation(keys::SUBINDEX).is_none())
    }

    /// The highest of those that are labelled so, or else the highest.
    pub fn latest(&self) -> Option<&ObjectMeta> {
        self.masters().find(|master| is_labelled_latest(master)).or_else(|| self.masters().next())
    }

    pub fn index_of<'m>(&self, snapshot: &'m ObjectMeta) -> &'m str {
        snapshot.label(self.index_label).unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        self.snapshots.values().flatten().any(|part| part.name() == name)
    }

    /// An index that a binding still names is never used again, even if its snapshot is gone. The binding would pass
    /// for being up to date.
    pub fn next_index(&self, named_by: fn(&BindingSpec) -> &str) -> Result<String> {
        let placement = &self.placement.metadata;
        let bindings: Vec<Binding> = BINDINGS.api(placement).cached().list(&kinds::children_of(placement))?;
        let index_in = |name: &str| name.strip_prefix(placement.name())?.split('-').nth(1)?.parse::<u64>().ok();
        let named = bindings.iter().filter_map(|binding| index_in(named_by(&binding.spec)));
        Ok(self.snapshots.keys().copied().chain(named).max().map_or(0, |last| last.saturating_add(1)).to_string())
    }

    pub fn new_metadata(&self, name: String, index: &str, annotations: BTreeMap<String, String>) -> ObjectMeta {
        let placement = &self.placement.metadata;
        let labels = [(keys::PLACEMENT, placement.name()), (self.index_label, index)];
        let mut metadata = ObjectMeta {
            name: Some(name),
            namespace: placement.namespace.clone(),
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            annotations: Some(annotations),
            owner_references: Some(vec![owner(self.placement)]),
            ..Default::default()
        };
        if metadata.annotation(keys::SUBINDEX).is_none() {
            metadata.labels.get_or_insert_default().insert(keys::IS_LATEST.into(), "true".into());
            let limit = self.placement.history_limit().to_string();
            metadata.annotations.get_or_insert_default().insert(keys::HISTORY_LIMIT.into(), limit);
        }
        metadata
    }

    /// Labels this one as the latest, and no other.
    pub fn label_latest(&self, latest: Option<&ObjectMeta>) -> Result<()> {
        let is_latest = |master: &ObjectMeta| latest.is_some_and(|latest| latest.name == master.name);
        let mislabelled = self.masters().filter(|master| is_labelled_latest(master) != is_latest(master));
        let writes = mislabelled.map(|master| {
            let patch = json!({"metadata": {"labels": {keys::IS_LATEST: is_latest(master).to_string()}}});
            self.api::<Value>().merge_patch(master.name(), &patch)
        });
        Error::gather(submit(writes).into_iter().filter_map(Result::err))
    }

    /// Deletes the oldest, down to the limit that held when `latest` was cut.
    pub fn prune(&self, latest: &ObjectMeta) -> Result<()> {
        let Some(limit) = latest.annotation(keys::HISTORY_LIMIT).and_then(|limit| limit.parse::<usize>().ok()) else {
            return Ok(());
        };
        let own: u64 = self.index_of(latest).parse().unwrap_or_default();
        let old: Vec<_> = self.snapshots.range(..own).rev().skip(limit.saturating_sub(1)).collect();
        if old.is_empty() {
            return Ok(());
        }
        let needed = self.needed_by_rollouts()?;
        self.delete(old.into_iter().filter(|(index, _)| !needed.contains(index)).flat_map(|(_, parts)| parts))
    }

    fn needed_by_rollouts(&self) -> Result<BTreeSet<u64>> {
        if self.index_label != keys::RESOURCE_INDEX {
            return Ok(BTreeSet::new());
        }
        let (placement, mut runs) = (&self.placement.metadata, Vec::<Run>::new());
        if self.placement.spec.strategy.is_external() {
            runs = RUNS.api(placement).live().list("")?;
            runs.retain(|run| run.spec.placement_name == placement.name() && !run.is_finished());
        }
        // A mistyped value counts too, since its correction must find the snapshot still there.
        let mut owners = runs.iter().map(|run| &run.metadata).chain([placement]);
        let rolls_back = owners.any(|owner| owner.annotation(keys::ON_FAILURE).is_some());
        let outcomes = Outcomes::of(&self.snapshots.values().flatten().cloned().collect::<Vec<_>>());
        let mut needed: BTreeSet<_> = outcomes.needed(rolls_back).into_iter().collect();
        needed.extend(runs.iter().filter_map(|run| run.resource_index().parse::<u64>().ok()));
        if rolls_back {
            // What the members have may be about to become the last good one.
            let bindings: Vec<Binding> = BINDINGS.api(placement).cached().list(&kinds::children_of(placement))?;
            needed
                .extend(bindings.iter().filter_map(|it| Some(outcomes.named(&it.spec.resource_snapshot_name)?.index)));
        }
        Ok(needed)
    }

    pub fn delete_all(&self) -> Result<()> {
        self.delete(self.snapshots.values().flatten())
    }

    fn delete<'m>(&self, parts: impl Iterator<Item = &'m ObjectMeta>) -> Result<()> {
        let deletions = parts.filter(|part| !part.is_deleting()).map(|part| self.api::<Value>().delete(part));
        Error::gather(submit(deletions).into_iter().filter_map(Result::err))
    }
}

pub fn is_labelled_latest(master: &ObjectMeta) -> bool {
    master.label(keys::IS_LATEST) == Some("true")
}

pub fn owner(placement: &Placement) -> OwnerReference {
    let reference = placement.kind().reference(&placement.metadata);
    OwnerReference { controller: Some(true), block_owner_deletion: Some(true), ..reference }
}

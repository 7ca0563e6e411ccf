//! The AppliedWork: it owns a Work's objects on the member, and lists them so that they can be pruned.

use std::collections::{BTreeMap, BTreeSet};

use fleet_api::{AppliedResource, AppliedWork, AppliedWorkSpec, WorkId, hash};
use serde_json::json;
use wasmfleet_sdk::{Api, Context, Error, MetaExt, Metadata, ObjectMeta, OwnerReference, Result, owners};

use crate::apply::Outcome;
use crate::{FIELD_MANAGER, containment, plan, sharing};

/// The manifest hashes of the Jobs that have been made and that the member removes when they have finished.
const EXPIRING_JOBS: &str = "wasmfleet.dev/expiring-jobs";
/// While a prune is under way: the Works that share its objects have been asked to look again. Two that both fail to
/// prune would otherwise wake each other for ever.
const OTHERS_ASKED: &str = "wasmfleet.dev/others-asked";

/// Live, since an object given a stale owner would be collected at once.
fn api() -> Api<AppliedWork> {
    Api::all().live().managed_by(FIELD_MANAGER)
}

/// The member's garbage collector then removes every object that no other AppliedWork owns.
///
/// It lets go of shared objects first. The collector would take its reference off with no precondition, and if the
/// other owner dropped the object just then, that would stay for ever with no owner.
pub fn delete(name: &str) -> Result<()> {
    let Some(inventory) = api().get(name)?.map(Inventory) else { return Ok(()) };
    let listed = inventory.0.status.applied_resources.iter().map(|entry| &entry.id);
    let shared = sharing::ask_others_to_look_again(name, listed)?;
    if !shared.is_empty() {
        // If it has to stay, so do the Namespaces and CRDs that its objects are in.
        api().delete(&inventory.0.metadata).dry_run().send()?;
    }
    for id in shared {
        inventory.let_go(id, Alone::Keep).context(format_args!("cannot let go of {}", id.object()))?;
    }
    api().delete(&inventory.0.metadata).send()
}

/// What becomes of an object that has no other owner.
#[derive(PartialEq)]
enum Alone {
    Keep,
    Delete,
}

pub struct Inventory(AppliedWork);

impl Inventory {
    /// One that survived a leave is used again, so the objects that it owns are not touched.
    pub fn open(work: &ObjectMeta) -> Result<Self> {
        let applied = match api().get(work.name())? {
            Some(applied) if applied.metadata.is_deleting() => {
                return Err(Error::new("the AppliedWork is still being deleted"));
            }
            Some(applied) => applied,
            None => {
                let metadata = ObjectMeta { name: work.name.clone(), ..Default::default() };
                let spec = AppliedWorkSpec { work_name: work.name().into(), work_namespace: work.namespace().into() };
                api().create(&AppliedWork { metadata, spec, status: Default::default() }).stored()?
            }
        };
        Ok(Self(applied))
    }

    pub fn owner(&self) -> OwnerReference {
        OwnerReference { block_owner_deletion: Some(false), ..owners::reference(&self.0) }
    }

    /// The uid that the Job had, if this very manifest has been made before.
    pub fn has_run(&self, id: &WorkId, manifest_hash: &str) -> Option<&str> {
        self.expiring_jobs().find(|known| *known == manifest_hash)?;
        Some(&self.0.status.applied_resources.iter().find(|entry| entry.id.identity() == id.identity())?.uid)
    }

    fn expiring_jobs(&self) -> impl Iterator<Item = &str> {
        self.0.metadata.annotation(EXPIRING_JOBS).into_iter().flat_map(|hashes| hashes.split(','))
    }

    pub fn record_expiring_jobs(&mut self, outcomes: &[Outcome]) -> Result<()> {
        let mut hashes: BTreeSet<_> =
            outcomes.iter().filter_map(|outcome| outcome.result.as_ref().ok()?.expiring.as_deref()).collect();
        // A manifest that failed this time may be any of those on record.
        if outcomes.iter().any(|outcome| outcome.result.is_err() && matches!(outcome.id.kind.as_str(), "Job" | "")) {
            hashes.extend(self.expiring_jobs());
        }
        if hashes != self.expiring_jobs().collect() {
            let joined = Some(Vec::from_iter(hashes).join(",")).filter(|joined| !joined.is_empty());
            self.annotate(EXPIRING_JOBS, joined)?;
        }
        Ok(())
    }

    fn annotate(&mut self, key: &str, value: Option<String>) -> Result<()> {
        if self.0.metadata.annotation(key) != value.as_deref() {
            let patch = json!({"metadata": {"uid": self.0.metadata.uid, "annotations": {key: value}}});
            self.0 = api().merge_patch(self.0.metadata.name(), &patch).stored()?;
        }
        Ok(())
    }

    /// Lists objects before they are written, so that no crash leaves one that would never be pruned.
    pub fn record_ahead<'a>(&mut self, ids: impl Iterator<Item = &'a WorkId>) -> Result<()> {
        let recorded = &self.0.status.applied_resources;
        let known: BTreeSet<_> = recorded.iter().map(|entry| entry.id.identity()).collect();
        let new = ids
            .filter(|id| !known.contains(&id.identity()))
            .map(|id| AppliedResource { id: id.clone(), uid: String::new() });
        self.write(recorded.iter().cloned().chain(new).collect())
    }

    /// Prunes what the Work no longer holds, once `confirm` has passed, and then lists what it does hold.
    pub fn settle(
        &mut self,
        work: &ObjectMeta,
        outcomes: &[Outcome],
        confirm: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (kept, stale) = sort_out(&self.0.status.applied_resources, outcomes);
        if !stale.is_empty() {
            confirm()?;
            let departure = hash::of_workload(&[json!([work.uid, work.generation, stale])]);
            if self.0.metadata.annotation(OTHERS_ASKED) != Some(&departure)
                && !sharing::ask_others_to_look_again(self.0.metadata.name(), stale.iter())?.is_empty()
            {
                self.annotate(OTHERS_ASKED, Some(departure))?;
            }
            self.prune_all(&stale)?;
        }
        self.write(kept)?;
        self.annotate(OTHERS_ASKED, None)
    }

    /// Backwards, with Namespaces and CRDs last. Those stay while anything in them could not be pruned.
    fn prune_all(&self, stale: &[WorkId]) -> Result<()> {
        let (containers, contents): (Vec<_>, Vec<_>) = stale.iter().rev().partition(|id| containment::is_container(id));
        let mut failures = Vec::new();
        for id in contents.into_iter().chain(containers) {
            if !failures.iter().any(|(failed, _)| containment::contains(id, failed)) {
                let pruned = self.let_go(id, Alone::Delete).context(format_args!("cannot prune {}", id.object()));
                failures.extend(pruned.err().map(|error| (id.clone(), error)));
            }
        }
        Error::gather(failures.into_iter().map(|(_, error)| error))
    }

    fn let_go(&self, id: &WorkId, alone: Alone) -> Result<()> {
        let Some(api) = id.object().live_api()? else { return Ok(()) };
        let Some(Metadata { metadata: live }) = api.get_view(&id.name)? else { return Ok(()) };
        let (ours, others): (Vec<_>, Vec<_>) =
            live.owner_references.iter().flatten().partition(|owner| plan::is_same_owner(owner, &self.owner()));
        if ours.is_empty() || (others.is_empty() && alone == Alone::Keep) {
            return Ok(());
        }
        // Either way, another Work that has joined the owners since the read must make this fail.
        if others.is_empty() && !is_claim_of_a_stateful_set(id)? {
            return api.delete_if_unchanged(&live).send();
        }
        let patch =
            json!({"metadata": {"uid": live.uid, "resourceVersion": live.resource_version, "ownerReferences": others}});
        api.managed_by(FIELD_MANAGER).merge_patch(&id.name, &patch).send()
    }

    fn write(&mut self, entries: Vec<AppliedResource>) -> Result<()> {
        if entries != self.0.status.applied_resources {
            self.0.status.applied_resources = entries;
            self.0 = api().replace_status(&self.0).stored()?;
        }
        Ok(())
    }
}

/// KubeFleet placed the claims that the hub generated. The member's StatefulSet has its data there, so they are let go of.
fn is_claim_of_a_stateful_set(id: &WorkId) -> Result<bool> {
    let is_claim = (id.group.as_str(), id.kind.as_str()) == ("", "PersistentVolumeClaim");
    let Some((stem, _)) = id.name.rsplit_once('-').filter(|(_, ordinal)| is_claim && ordinal.parse::<u32>().is_ok())
    else {
        return Ok(false);
    };
    Ok(Api::untyped("apps/v1", "StatefulSet").within(Some(&id.namespace)).live().list("")?.iter().any(|set| {
        let name = |object: &serde_json::Value| object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        set["spec"]["volumeClaimTemplates"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|template| format!("{}-{}", name(template), name(set)) == stem)
    }))
}

/// The entries to keep, in manifest order, and the objects to prune.
fn sort_out(recorded: &[AppliedResource], outcomes: &[Outcome]) -> (Vec<AppliedResource>, Vec<WorkId>) {
    let mut unclaimed: BTreeMap<_, _> = recorded.iter().map(|entry| (entry.id.identity(), entry)).collect();
    let mut kept = Vec::new();
    for Outcome { id, result } in outcomes {
        kept.extend(match (result, unclaimed.remove(&id.identity())) {
            (Ok(applied), _) => Some(AppliedResource { id: id.clone(), uid: applied.uid.clone() }),
            // It may well exist, and must still be pruned one day.
            (Err(_), known) => known.map(|known| AppliedResource {
                id: WorkId { ordinal: id.ordinal, ..known.id.clone() },
                uid: known.uid.clone(),
            }),
        });
    }
    let leftovers = recorded.iter().filter(|entry| unclaimed.contains_key(&entry.id.identity()));
    // A manifest that cannot be identified might be any of them, and one of an unknown kind any with its name.
    let might_be_meant = |entry: &&AppliedResource| {
        outcomes.iter().any(|Outcome { id, result }| {
            let is_of_unknown_kind = result.is_err() && id.resource.is_empty();
            id.kind.is_empty()
                || (is_of_unknown_kind && (&id.namespace, &id.name) == (&entry.id.namespace, &entry.id.name))
        })
    };
    let (doubtful, stale): (Vec<_>, Vec<_>) = leftovers.partition(might_be_meant);
    kept.extend(doubtful.into_iter().cloned());
    (kept, stale.into_iter().map(|entry| entry.id.clone()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apply::Applied;

    fn id(name: &str, version: &str) -> WorkId {
        WorkId { kind: "Widget".into(), name: name.into(), version: version.into(), ..Default::default() }
    }

    fn sorted_out(outcomes: &[Outcome]) -> (Vec<String>, Vec<String>) {
        let recorded = ["a", "b"].map(|name| AppliedResource { id: id(name, "v1"), uid: format!("old-{name}") });
        let (kept, stale) = sort_out(&recorded, outcomes);
        (kept.into_iter().map(|entry| entry.uid).collect(), stale.into_iter().map(|id| id.name).collect())
    }

    fn failed(id: WorkId) -> Outcome {
        Outcome { id, result: Err(Error::new("no")) }
    }

    #[test]
    fn a_manifest_at_another_version_is_the_same_object_and_refreshes_its_uid() {
        let moved = Outcome {
            id: id("a", "v2"),
            result: Ok(Applied { reason: "", uid: "new-a".into(), generation: None, expiring: None }),
        };
        assert_eq!(sorted_out(&[moved]), (vec!["new-a".into()], vec!["b".into()]));
    }

    #[test]
    fn a_failed_update_stays_on_record() {
        assert_eq!(
            sorted_out(&[failed(id("b", "v1")), failed(id("c", "v1"))]),
            (vec!["old-b".into()], vec!["a".into()])
        );
    }

    #[test]
    fn a_mistyped_kind_prunes_nothing_of_its_name() {
        let mistyped = WorkId { kind: "Wigdet".into(), ..id("a", "v1") };
        assert_eq!(sorted_out(&[failed(mistyped)]), (vec!["old-a".into()], vec!["b".into()]));
    }

    #[test]
    fn nothing_is_pruned_while_a_manifest_cannot_be_identified() {
        assert_eq!(sorted_out(&[failed(WorkId::default())]), (vec!["old-a".into(), "old-b".into()], vec![]));
    }
}

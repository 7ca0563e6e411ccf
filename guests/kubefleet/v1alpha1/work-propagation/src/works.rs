//! A placement's Works: writing those of its targets, and removing the others.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fleet_api::{
    APPLIED, ClusterResourcePlacement, LAST_UPDATE_ANNOTATION, MANAGED_BY_LABEL, MemberCluster, PLACEMENT_CONTROLLER,
    PLACEMENT_LABEL, ResourceId, WORK_API, WORK_CLEANUP_FINALIZER, Work, hash,
};
use fleet_rules::annotations::DELETE_DATA;
use fleet_rules::applier::withdrawal::DELETION_REFUSED;
use fleet_rules::hub::mistakes;
use fleet_rules::membership::{member_namespace, member_of_namespace};
use fleet_rules::messages;
use serde_json::{Value, json};
use wasmfleet_sdk::{
    Api, Context, Error, MetaExt, Metadata, ObjectMeta, Result, View, Write, conditions, log, owners, submit,
};

use crate::api;
use crate::clusters::{self, Member};
use crate::draft::{self, Delivered, Draft, Drafter, Reported};

const HASH_ANNOTATION: &str = "work.fleet.azure.com/spec-hash-value";
/// Each write holds a copy of the manifests, so this bounds the memory of a reconcile however many targets there are.
const WRITES_AT_ONCE: usize = 16;

/// How a delivery went.
#[derive(Default)]
pub struct Delivery {
    /// The members that have a Work or should have one.
    pub targets: Vec<String>,
    pub errors: Vec<Error>,
    pub mistakes: BTreeSet<String>,
    /// The objects whose removal the mistakes block. `held_members` has the members that keep them.
    pub held: BTreeSet<ResourceId>,
    pub held_members: Vec<String>,
    pub unconfirmed: BTreeSet<ResourceId>,
    pub under_earlier_rules: BTreeSet<ResourceId>,
    pub frozen: BTreeSet<ResourceId>,
    /// Maps a description of what was removed to the members that it was removed from.
    pub removals: BTreeMap<String, Vec<String>>,
}

impl Delivery {
    fn note_removal(&mut self, member: &str, what: String) {
        log::info(format!("removing from {member}: {what}"));
        self.removals.entry(what).or_default().push(member.into());
    }
}

pub struct Works<'a> {
    drafter: &'a Drafter<'a>,
    delivery: Delivery,
    /// Writes to send together, each with its member and what it removes there.
    pending: Vec<(Write<Value>, String, Option<String>)>,
    /// The last draft that others can use, with the Work that it was made for.
    shared: Option<(Option<Delivered>, Rc<Prepared>)>,
}

/// A draft with what its writes share.
struct Prepared {
    draft: Draft,
    /// The hash of its manifests, if they are to be written and fit.
    hash: Option<Result<String>>,
}

/// Tries every member, even when some fail.
pub fn deliver<'a>(drafter: &'a Drafter<'a>, chosen: &[&Member]) -> Result<Delivery> {
    let mut works = Works { drafter, delivery: Delivery::default(), pending: Vec::new(), shared: None };
    let mut emptied = BTreeSet::new();
    for member in chosen {
        let name = member.metadata.name();
        match works.update(member) {
            Ok(false) => {
                emptied.insert(name);
            }
            result => {
                works.delivery.targets.push(name.into());
                works.delivery.errors.extend(result.context(format_args!("the Work of {name} is held")).err());
            }
        }
        if works.pending.len() == WRITES_AT_ONCE {
            works.flush();
        }
    }
    works.flush();
    for name in works.former_targets()? {
        let has_gone = works.withdraw(&name, emptied.contains(name.as_str()));
        if !matches!(has_gone, Ok(true)) {
            works.delivery.errors.extend(has_gone.context(format_args!("the Work of {name} is held")).err());
            works.delivery.targets.push(name);
        }
    }
    Ok(works.delivery)
}

#[derive(serde::Deserialize)]
struct Released {
    metadata: ObjectMeta,
}

impl View for Released {
    const FIELDS: &[&str] = &["/metadata/annotations/wasmfleet.dev~1delete-data"];
}

/// Copies the release of data to every Work. It comes before all else, since a user who has taken it back relies on
/// that even while the placement is failing or held.
pub fn sync_release(placement: &ClusterResourcePlacement) -> Result<()> {
    let wanted = BTreeMap::from([(DELETE_DATA, draft::release(placement))]);
    let works = api::<Work>(None).list_view::<Released>(&format!("{PLACEMENT_LABEL}={}", placement.metadata.name()))?;
    let results = submit(works.iter().filter_map(|work| annotate(&work.metadata, &wanted)));
    Error::gather(results.into_iter().filter_map(Result::err).filter(|error| !error.is_not_found()))
}

fn works_of(member: &str) -> Api<Work> {
    api(Some(&member_namespace(member)))
}

impl Works<'_> {
    fn name(&self) -> &str {
        self.drafter.placement.metadata.name()
    }

    /// Returns false if the member is to have no Work.
    fn update(&mut self, member: &Member) -> Result<bool> {
        let name = member.metadata.name();
        let work = works_of(name).get_view::<Delivered>(self.name())?;
        let has_selection = self.drafter.selection.placed().next().is_some();
        let existing = work.as_ref().map(|work| work.metadata.clone());
        // A Work that is being deleted is made again when it has gone.
        if existing.as_ref().is_some_and(MetaExt::is_deleting) {
            return Ok(has_selection);
        }
        if work.is_none() && has_selection {
            self.confirm_listed()?;
        }
        let prepared = self.prepare(member, work)?;
        let draft = &prepared.draft;
        if draft.manifests.is_empty() && !has_selection {
            return Ok(false);
        }

        if !draft.held.is_empty() {
            self.delivery.held_members.push(name.into());
        }
        let removal = (!draft.removed.is_empty()).then(|| messages::some(&draft.removed));
        let write = match (&existing, &prepared.hash) {
            (_, Some(hash)) => Some(self.write(name, existing.as_ref(), draft, hash.as_ref().map_err(Clone::clone)?)),
            (Some(existing), None) if !self.is_marked_as_ours(existing) => {
                Some(self.write(name, Some(existing), draft, &hash::of_workload(&draft.manifests)))
            }
            (Some(existing), None) => annotate(existing, &draft.annotations),
            (None, None) => None,
        };
        self.pending.extend(write.map(|write| (write, name.into(), removal)));
        Ok(true)
    }

    fn prepare(&mut self, member: &Member, work: Option<Delivered>) -> Result<Rc<Prepared>> {
        if let Some((other, prepared)) = &self.shared
            && match (other, &work) {
                (Some(other), Some(work)) => other.is_like(work),
                (other, work) => other.is_none() && work.is_none(),
            }
        {
            return Ok(prepared.clone());
        }
        let draft = self.drafter.draft(member, work.as_ref())?;
        if !draft.held.is_empty() {
            self.delivery.mistakes.extend(draft.mistakes.iter().cloned());
            self.delivery.held.extend(draft.held.iter().cloned());
        }
        for (id, cause) in &draft.unconfirmed {
            self.note_unconfirmed(id, cause);
        }
        self.delivery.frozen.extend(draft.frozen.iter().cloned());
        self.delivery.under_earlier_rules.extend(draft.under_earlier_rules.iter().cloned());
        let hash = (draft.changes_spec || work.is_none())
            .then(|| fleet_api::size::check(&draft.manifests).map(|()| hash::of_workload(&draft.manifests)));
        let prepared = Rc::new(Prepared { draft, hash });
        if !prepared.draft.is_member_specific {
            self.shared = Some((work, prepared.clone()));
        }
        Ok(prepared)
    }

    fn note_unconfirmed(&mut self, id: &ResourceId, cause: &Error) {
        if self.delivery.unconfirmed.insert(id.clone()) {
            self.delivery.errors.push(cause.clone());
        }
    }

    /// A member keeps its objects while it has no Work, and an agent other than ours prunes what its new one lacks.
    fn confirm_listed(&mut self) -> Result<()> {
        let Drafter { placement, selection, selecting, .. } = self.drafter;
        for id in placement.status.selected_resources.iter().filter(|id| selection.evaluation(id).is_none()) {
            if let Err(cause) = selecting.confirm_unselected(id) {
                self.delivery.unconfirmed.insert(id.clone());
                return Err(cause);
            }
        }
        Ok(())
    }

    fn flush(&mut self) {
        let (writes, notes): (Vec<_>, Vec<_>) =
            self.pending.drain(..).map(|(write, member, removal)| (write, (member, removal))).unzip();
        for (result, (member, removal)) in submit(writes).into_iter().zip(notes) {
            match (result.context(format_args!("cannot write the Work of {member}")), removal) {
                (Ok(()), Some(what)) => self.delivery.note_removal(&member, what),
                (result, _) => self.delivery.errors.extend(result.err()),
            }
        }
    }

    fn write(&self, member: &str, existing: Option<&ObjectMeta>, draft: &Draft, hash: &str) -> Write<Value> {
        let mut annotations = json!({HASH_ANNOTATION: hash, LAST_UPDATE_ANNOTATION: wasmfleet_sdk::now()});
        for (key, value) in draft.annotations.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
            annotations[key] = json!(value);
        }
        let metadata = json!({
            "name": self.name(),
            "labels": {PLACEMENT_LABEL: self.name(), MANAGED_BY_LABEL.0: MANAGED_BY_LABEL.1},
            "annotations": annotations,
            "ownerReferences": [owners::controller(self.drafter.placement)],
        });
        let (works, spec) = (untyped(&member_namespace(member)), json!({"workload": {"manifests": draft.manifests}}));
        let Some(existing) = existing else {
            return works.create(&json!({"metadata": metadata, "spec": spec})).quiet();
        };
        // A patch keeps the finalizers, and does not conflict with the member's reports.
        let set = |field: &str| json!({"op": "add", "path": format!("/metadata/{field}"), "value": metadata[field]});
        let same_work = json!({"op": "test", "path": "/metadata/uid", "value": existing.uid});
        let new_spec = json!({"op": "add", "path": "/spec", "value": spec});
        works.json_patch(
            self.name(),
            &json!([same_work, set("labels"), set("annotations"), set("ownerReferences"), new_spec]),
        )
    }

    fn is_marked_as_ours(&self, work: &ObjectMeta) -> bool {
        work.label(PLACEMENT_LABEL) == Some(self.name())
            && work.label(MANAGED_BY_LABEL.0) == Some(MANAGED_BY_LABEL.1)
            && owners::controller_of(work) == Some(&owners::controller(self.drafter.placement))
    }

    /// Finds members that are no longer targets, from the status and, for Works whose removal was put off, by label.
    fn former_targets(&self) -> Result<BTreeSet<String>> {
        let labelled =
            api::<Work>(None).wake_on(&[]).list_view::<Metadata>(&format!("{PLACEMENT_LABEL}={}", self.name()))?;
        let labelled = labelled.iter().filter_map(|work| member_of_namespace(work.metadata.namespace()));
        let listed = self.drafter.placement.status.target_clusters.iter().map(String::as_str);
        let targets: BTreeSet<_> = self.delivery.targets.iter().map(String::as_str).collect();
        Ok(labelled.chain(listed).filter(|member| !targets.contains(member)).map(Into::into).collect())
    }

    /// `is_emptied` says that the member is chosen, and that all of its objects are confirmed to have left. Returns
    /// false if a mistake holds the Work.
    fn withdraw(&mut self, name: &str, is_emptied: bool) -> Result<bool> {
        let (works, Drafter { placement, policies, .. }) = (works_of(name), self.drafter);
        let Some(work) = works.get_view::<Delivered>(self.name())? else { return Ok(true) };
        if work.metadata.is_deleting() {
            let status = works.get_view::<Reported>(self.name())?.map(|work| work.status).unwrap_or_default();
            let refusal = conditions::find(&status.conditions, APPLIED).filter(|it| it.reason == DELETION_REFUSED);
            // It is the member that retries, so this is no failure of the module.
            return refusal.map_or(Ok(true), |refusal| Err(Error::new(&refusal.message).terminal()));
        }
        let member = match api::<MemberCluster>(None).live().get_view::<Member>(name)? {
            Some(member) if member.is_eligible() => member,
            // Its namespace is about to go, and takes the Work along without a clean-up.
            Some(member) if member.metadata.is_deleting() => return Ok(true),
            // Losing a member must not remove its workloads, and the finalizer would see to that if it came back.
            _ => {
                if let Some(Metadata { metadata: work }) = works.get_view(self.name())?
                    && !work.has_finalizer(WORK_CLEANUP_FINALIZER)
                {
                    works.delete_if_unchanged(&work).send()?;
                }
                return Ok(true);
            }
        };
        let objects: Vec<_> = work.manifests()?.iter().map(ResourceId::of).collect();
        if !is_emptied {
            let mistakes = mistakes::among(self.drafter.terms, &self.drafter.accepted(Some(&work.metadata)));
            if !mistakes.is_empty() {
                self.delivery.mistakes.extend(mistakes);
                self.delivery.held.extend(objects);
                self.delivery.held_members.push(name.into());
                return Ok(false);
            }
            // The policies are asked again, about the members as they really are.
            let is_among = |members: &[&Member]| members.iter().any(|member| member.metadata.name() == name);
            if !clusters::targets(&placement.spec.policy, std::slice::from_ref(&member))?.is_empty()
                && (!policies.narrow_clusters
                    || is_among(&clusters::choose(
                        &placement.spec.policy,
                        policies,
                        &api::<MemberCluster>(None).live().list_view("")?,
                    )?))
            {
                return Err(Error::new("the member is still selected, though the cache does not show it"));
            }
            if policies.shape_manifests {
                policies.shape(&[], &member.metadata)?;
            }
        }
        self.drafter.departures.confirm_placement()?;
        works.delete(&work.metadata).send()?;
        self.delivery.note_removal(name, messages::some(objects));
        Ok(true)
    }
}

fn untyped(namespace: &str) -> Api<Value> {
    Api::untyped(WORK_API, "Work").within(Some(namespace)).managed_by(PLACEMENT_CONTROLLER)
}

/// Returns a patch that sets the annotations, or None if the Work already has them.
fn annotate(work: &ObjectMeta, annotations: &BTreeMap<&str, Option<String>>) -> Option<Write<Value>> {
    annotations.iter().any(|(key, value)| work.annotation(key) != value.as_deref()).then(|| {
        let patch = json!({"metadata": {"uid": work.uid, "annotations": annotations}});
        untyped(work.namespace()).merge_patch(work.name(), &patch)
    })
}

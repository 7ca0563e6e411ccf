//! A placement's Works: writing those of its targets, and removing the others.

use std::collections::BTreeSet;

use fleet_api::{
    ClusterResourcePlacement, LAST_UPDATE_ANNOTATION, MANAGED_BY_LABEL, MemberCluster, ResourceId, WORK_API,
    WORK_CLEANUP_FINALIZER, Work, WorkSpec, hash, member_namespace,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Context, Error, MetaExt, Metadata, ObjectMeta, Result, View, Write, owners, submit};

use crate::api;
use crate::clusters::{self, Member};
use crate::policies::Policies;
use crate::selection::{Selecting, Selection};

const PLACEMENT_LABEL: &str = "work.fleet.azure.com/placement-name";
const HASH_ANNOTATION: &str = "work.fleet.azure.com/spec-hash-value";
/// Each write holds a copy of the manifests, so this bounds the memory of a pass however many targets there are.
const WRITES_AT_ONCE: usize = 16;

/// A Work without its status, which must not cost a pass.
#[derive(Deserialize)]
struct Delivered {
    metadata: ObjectMeta,
    /// Unparsed, since the Works of one placement nearly always have the same.
    spec: Option<Box<RawValue>>,
}

impl View for Delivered {
    const FIELDS: &[&str] = &["/metadata/labels", "/metadata/ownerReferences", "/spec"];
}

#[derive(Deserialize)]
struct Intent {
    metadata: ObjectMeta,
}

impl View for Intent {
    const FIELDS: &[&str] = &["/metadata/generation", "/metadata/labels", "/metadata/annotations"];
}

pub struct Works<'a> {
    pub placement: &'a ClusterResourcePlacement,
    pub selecting: &'a Selecting<'a>,
    pub selection: &'a Selection,
    pub policies: &'a Policies<'a>,
    /// The members that it goes to, also when there is nothing to send them.
    pub chosen: &'a [&'a Member],
}

impl Works<'_> {
    /// Tries every member, even when some fail.
    pub fn deliver(&self, targets: &[&Member]) -> Result<()> {
        let mut errors = match self.policies.shape_manifests && !targets.is_empty() {
            true => targets.iter().flat_map(|member| self.write_shaped(member)).collect(),
            false => self.write_alike(targets, &self.selection.manifests)?,
        };
        for member in self.former_targets(&clusters::names(targets))? {
            errors.extend(self.withdraw(&member).context(format_args!("cannot remove the Work of {member}")).err());
        }
        // A conflict mends itself, so it should not hide an error that does not.
        errors.sort_by_key(Error::is_conflict);
        Error::gather(errors)
    }

    fn name(&self) -> &str {
        self.placement.metadata.name()
    }

    fn works(&self, member: &str) -> Api<Work> {
        api(Some(&member_namespace(member)))
    }

    /// A denial or a failure holds this member's Work alone.
    fn write_shaped(&self, member: &Member) -> Vec<Error> {
        let written = self
            .policies
            .shape(&self.selection.manifests, member)
            .and_then(|shaped| self.write_alike(&[member], &shaped));
        written
            .context(format_args!("the Work of {} is held", member.metadata.name()))
            .unwrap_or_else(|error| vec![error])
    }

    fn write_alike(&self, targets: &[&Member], contents: &[Value]) -> Result<Vec<Error>> {
        let wanted: BTreeSet<_> = contents.iter().map(hash::encode).collect();
        // A member keeps its objects while it has no Work, so the status counts beside the Works.
        let listed = if self.chosen.is_empty() { &[][..] } else { &self.placement.status.selected_resources };
        let mut dropped = self.not_selected(listed.iter().cloned());
        let (mut outdated, mut last_compared) = (Vec::new(), None::<(String, bool)>);
        for member in targets.iter().map(|member| member.metadata.name()) {
            let Some(work) = self.works(member).get_view::<Delivered>(self.name())? else {
                outdated.push((member, None));
                continue;
            };
            let spec = work.spec.as_deref().map_or("{}", RawValue::get);
            let same = match &last_compared {
                Some((text, same)) if text == spec => *same,
                _ => {
                    let held = manifests(spec)?;
                    dropped.extend(self.not_selected(held.iter().map(ResourceId::of)));
                    // The order does not count, since KubeFleet has had more than one.
                    let same =
                        held.len() == wanted.len() && held.iter().map(hash::encode).collect::<BTreeSet<_>>() == wanted;
                    last_compared.insert((spec.into(), same)).1
                }
            };
            let up_to_date = same && self.is_marked_as_ours(&work.metadata);
            // A Work that is being deleted is made again when it has gone.
            if !work.metadata.is_deleting() && !up_to_date {
                outdated.push((member, work.metadata.uid));
            }
        }
        self.confirm(&dropped)?;
        if outdated.is_empty() {
            return Ok(Vec::new());
        }

        if contents.len() < self.selection.manifests.len() {
            self.confirm_policy_inputs(targets)?;
        }
        fleet_api::size::check(contents)?;
        let (metadata, spec) = (self.metadata(contents), json!({"workload": {"manifests": contents}}));
        let mut errors = Vec::new();
        for batch in outdated.chunks(WRITES_AT_ONCE) {
            let results =
                submit(batch.iter().map(|(member, uid)| self.write(member, uid.as_deref(), &metadata, &spec)));
            let named = batch
                .iter()
                .zip(results)
                .map(|((member, _), result)| result.context(format_args!("cannot write the Work of {member}")));
            errors.extend(named.filter_map(Result::err));
        }
        Ok(errors)
    }

    fn write(&self, member: &str, existing_uid: Option<&str>, metadata: &Value, spec: &Value) -> Write<Value> {
        let works =
            Api::untyped(WORK_API, "Work").within(Some(&member_namespace(member))).managed_by(crate::FIELD_MANAGER);
        let Some(uid) = existing_uid else { return works.create(&json!({"metadata": metadata, "spec": spec})).quiet() };
        // A patch keeps the finalizers, and does not conflict with the member's reports.
        let set = |field: &str| json!({"op": "add", "path": format!("/metadata/{field}"), "value": metadata[field]});
        let same_work = json!({"op": "test", "path": "/metadata/uid", "value": uid});
        let new_spec = json!({"op": "add", "path": "/spec", "value": spec});
        works.json_patch(
            self.name(),
            &json!([same_work, set("labels"), set("annotations"), set("ownerReferences"), new_spec]),
        )
    }

    fn metadata(&self, contents: &[Value]) -> Value {
        json!({
            "name": self.name(),
            "labels": {PLACEMENT_LABEL: self.name(), MANAGED_BY_LABEL.0: MANAGED_BY_LABEL.1},
            "annotations": {HASH_ANNOTATION: hash::of_workload(contents), LAST_UPDATE_ANNOTATION: wasmfleet_sdk::now()},
            "ownerReferences": [owners::controller(self.placement)],
        })
    }

    fn is_marked_as_ours(&self, work: &ObjectMeta) -> bool {
        work.label(PLACEMENT_LABEL) == Some(self.name())
            && work.label(MANAGED_BY_LABEL.0) == Some(MANAGED_BY_LABEL.1)
            && owners::controller_of(work) == Some(&owners::controller(self.placement))
    }

    /// The status names them, and the label finds those whose Work had to be left for later.
    fn former_targets(&self, targets: &[String]) -> Result<BTreeSet<String>> {
        let labelled =
            api::<Work>(None).wake_on(&[]).list_view::<Metadata>(&format!("{PLACEMENT_LABEL}={}", self.name()))?;
        let labelled = labelled.iter().filter_map(|work| fleet_api::member_of_namespace(work.metadata.namespace()));
        let listed = self.placement.status.target_clusters.iter().map(String::as_str);
        let targets: BTreeSet<_> = targets.iter().map(String::as_str).collect();
        Ok(labelled.chain(listed).filter(|member| !targets.contains(member)).map(Into::into).collect())
    }

    fn withdraw(&self, name: &str) -> Result<()> {
        let works = self.works(name);
        let Some(Metadata { metadata: work }) = works.get_view(self.name())? else { return Ok(()) };
        if work.is_deleting() {
            return Ok(());
        }
        let member = api::<MemberCluster>(None).live().get_view::<Member>(name)?;
        match member {
            // Its namespace is about to go, and takes the Work along without a clean-up.
            Some(member) if member.metadata.is_deleting() => Ok(()),
            Some(member) if member.is_eligible() => {
                let mut dropped = BTreeSet::new();
                let is_among = |members: &[&Member]| members.iter().any(|member| member.metadata.name() == name);
                let is_selected = !clusters::targets(&self.placement.spec.policy, &[member])?.is_empty();
                // The policies are asked again, about the members as they really are.
                if is_selected
                    && (!self.policies.narrow_clusters
                        || is_among(&self.policies.choose(&api::<MemberCluster>(None).live().list_view("")?)?))
                {
                    if !is_among(self.chosen) {
                        return Err(Error::new("the member is still selected, though the cache does not show it"));
                    }
                    let spec = works.get_view::<Delivered>(self.name())?.and_then(|work| work.spec);
                    let held = manifests(spec.as_deref().map_or("{}", RawValue::get))?;
                    dropped = self.not_selected(held.iter().map(ResourceId::of));
                }
                self.confirm_placement()?;
                self.selecting.confirm_unselected(&dropped)?;
                works.delete(&work).send()
            }
            // Losing a member must not remove its workloads, and the finalizer would see to that if it came back.
            _ if work.has_finalizer(WORK_CLEANUP_FINALIZER) => Ok(()),
            _ => works.delete_if_unchanged(&work).send(),
        }
    }

    fn not_selected(&self, ids: impl Iterator<Item = ResourceId>) -> BTreeSet<ResourceId> {
        let selected: BTreeSet<_> = self.selection.ids.iter().map(ResourceId::identity).collect();
        ids.filter(|id| !selected.contains(&id.identity())).collect()
    }

    fn confirm(&self, dropped: &BTreeSet<ResourceId>) -> Result<()> {
        if dropped.is_empty() {
            Ok(())
        } else {
            self.confirm_placement().and_then(|()| self.selecting.confirm_unselected(dropped))
        }
    }

    /// For manifests that a policy has left out.
    fn confirm_policy_inputs(&self, members: &[&Member]) -> Result<()> {
        for Member { metadata: cached, .. } in members {
            let live = api::<MemberCluster>(None).live().get_view::<Metadata>(cached.name())?;
            if live.is_none_or(|live| live.metadata.labels() != cached.labels()) {
                return Err(Error::new("the member has changed, though the cache does not show it"));
            }
        }
        self.confirm_placement()
    }

    /// Nothing is taken away on the word of a placement that the user has changed since.
    fn confirm_placement(&self) -> Result<()> {
        let live = api::<ClusterResourcePlacement>(None).live().get_view::<Intent>(self.name())?;
        let intent = |metadata: ObjectMeta| (metadata.uid, metadata.generation, metadata.labels, metadata.annotations);
        match live.map(|live| intent(live.metadata)) == Some(intent(self.placement.metadata.clone())) {
            true => Ok(()),
            false => Err(Error::new("the placement has changed, though the cache does not show it")),
        }
    }
}

fn manifests(spec: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_str::<WorkSpec>(spec)?.workload.manifests)
}

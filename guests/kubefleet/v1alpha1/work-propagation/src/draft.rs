//! What one member's Work should hold, given what it holds now. Whatever leaves a Work is deleted on the member.

use std::collections::{BTreeMap, BTreeSet};

use fleet_api::{APPLIED, ClusterResourcePlacement, MemberCluster, ResourceId, Work, WorkSpec, WorkStatus};
use fleet_rules::annotations::{self, ACCEPTED, DELETE_DATA, EARLIER_RULES, ORIGINS, Origins};
use fleet_rules::go_json::encode;
use fleet_rules::hub::departures::{Departure, Departures, JOB_RETRY_SECONDS};
use fleet_rules::hub::manifest;
use fleet_rules::hub::mistakes::{self, Term};
use fleet_rules::hub::policies::Policies;
use fleet_rules::hub::selecting::Selecting;
use fleet_rules::hub::selection::Selection;
use fleet_rules::membership::member_namespace;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Error, MetaExt, Metadata, ObjectMeta, Result, View};

use crate::clusters::Member;
use crate::{SCHEDULED, api};

/// A Work without its status, which must not trigger a reconcile.
#[derive(Deserialize)]
pub struct Delivered {
    pub metadata: ObjectMeta,
    /// The spec is left unparsed, because the Works of one placement nearly always have the same one.
    spec: Option<Box<RawValue>>,
}

impl View for Delivered {
    const FIELDS: &[&str] = &["/metadata/labels", "/metadata/annotations", "/metadata/ownerReferences", "/spec"];
}

impl Delivered {
    fn spec(&self) -> &str {
        self.spec.as_deref().map_or("{}", RawValue::get)
    }

    pub fn manifests(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_str::<WorkSpec>(self.spec())?.workload.manifests)
    }

    /// Whether both Works would get the same draft.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_same = |key: &&str| self.metadata.annotation(key) == other.metadata.annotation(key);
        self.spec() == other.spec() && [ACCEPTED, EARLIER_RULES, ORIGINS].iter().all(is_same)
    }
}

#[derive(Deserialize)]
pub struct Reported {
    metadata: ObjectMeta,
    #[serde(default)]
    pub status: WorkStatus,
}

impl View for Reported {
    const FIELDS: &[&str] = &["/metadata/generation", "/status"];
}

#[derive(Default)]
pub struct Draft {
    pub manifests: Vec<Value>,
    pub changes_spec: bool,
    /// A value of None means that the Work must not have that annotation.
    pub annotations: BTreeMap<&'static str, Option<String>>,
    pub removed: Vec<ResourceId>,
    /// The objects that stay only because of `mistakes`.
    pub held: Vec<ResourceId>,
    pub mistakes: Vec<String>,
    /// The objects that stay because their leaving could not be confirmed.
    pub unconfirmed: Vec<(ResourceId, Error)>,
    pub under_earlier_rules: Vec<ResourceId>,
    /// The children of placed owners that the Work has from before.
    pub frozen: Vec<ResourceId>,
    /// Whether the draft depends on this member's report or policies, so that other members cannot reuse it.
    pub is_member_specific: bool,
}

pub struct Drafter<'a> {
    /// The placement as it was before this reconcile wrote its status.
    pub placement: &'a ClusterResourcePlacement,
    pub selecting: &'a Selecting<'a>,
    pub selection: &'a Selection,
    pub policies: &'a Policies,
    /// The placement's selectors and member names.
    pub terms: &'a [Term],
    pub departures: Departures<'a>,
}

impl Drafter<'_> {
    pub fn draft(&self, member: &Member, work: Option<&Delivered>) -> Result<Draft> {
        let before = work.map_or(Ok(Vec::new()), Delivered::manifests)?;
        let ids_before: Vec<_> = before.iter().map(ResourceId::of).collect();
        let had: BTreeMap<_, _> = ids_before.iter().map(ResourceId::identity).zip(&before).collect();
        let annotation = |key| work.and_then(|work| work.metadata.annotation(key));
        let is_from_earlier_release = work.is_some() && annotation(ACCEPTED).is_none();
        let unchanged = (!is_from_earlier_release).then(|| annotations::split(annotation(EARLIER_RULES)));
        let contents = self.selection.contents(unchanged.as_ref(), |id| had.get(&id.identity()).copied());

        let accepted = self.accepted(work.map(|work| &work.metadata));
        let mut draft = Draft { mistakes: mistakes::among(self.terms, &accepted), ..Draft::default() };
        let selected: Vec<_> = contents.manifests.iter().map(ResourceId::of).collect();
        draft.manifests = contents.manifests;
        if self.policies.shape_manifests && (work.is_some() || !selected.is_empty()) {
            draft.manifests = self.policies.shape(&draft.manifests, &member.metadata)?;
            draft.is_member_specific = true;
        }
        let wanted: Vec<_> = draft.manifests.iter().map(ResourceId::of).collect();
        let [selected, wanted] =
            [&selected, &wanted].map(|ids| BTreeSet::from_iter(ids.iter().map(ResourceId::identity)));
        let (count, mut origins) = (draft.manifests.len(), Origins::new());
        let origins_before = annotations::read_origins(annotation(ORIGINS));
        for (id, manifest) in ids_before.iter().zip(&before).filter(|(id, _)| !wanted.contains(&id.identity())) {
            if selected.contains(&id.identity()) || !self.must_stay(id, manifest, member, &mut draft)? {
                draft.removed.push(id.clone());
            } else {
                draft.manifests.push(manifest.clone());
                origins.extend(origins_before.get_key_value(&id.fingerprint()).map(|(k, v)| (k.clone(), v.clone())));
            }
        }
        for id in draft.manifests[..count].iter().map(ResourceId::of) {
            origins
                .extend(self.selection.evaluation(&id).map(|evaluation| (id.fingerprint(), evaluation.origin.clone())));
        }
        if draft.manifests.len() > count {
            draft.manifests.sort_by_cached_key(|manifest| manifest::order(&ResourceId::of(manifest)));
        }

        // The order does not count, since KubeFleet has had more than one.
        let encoded = |manifests: &[Value]| manifests.iter().map(encode).collect::<BTreeSet<_>>();
        draft.changes_spec = before.len() != draft.manifests.len() || encoded(&before) != encoded(&draft.manifests);
        if draft.changes_spec && wanted.len() < selected.len() {
            self.confirm_policy_inputs(member)?;
            draft.is_member_specific = true;
        }
        let accepted = match draft.held.is_empty() {
            true => mistakes::accept_all(self.terms),
            false => mistakes::accept_the_rest(self.terms, &accepted),
        };
        draft.annotations = BTreeMap::from([
            (ACCEPTED, Some(annotations::join(&accepted).unwrap_or_default())),
            (EARLIER_RULES, annotations::join(&contents.earlier.keys().cloned().collect())),
            (ORIGINS, annotations::write_origins(&origins)),
            (DELETE_DATA, release(self.placement)),
        ]);
        draft.under_earlier_rules = contents.earlier.into_values().collect();
        Ok(draft)
    }

    pub fn accepted(&self, work: Option<&ObjectMeta>) -> BTreeSet<String> {
        let was_delivered = conditions::find(&self.placement.status.conditions, SCHEDULED).is_some_and(|scheduled| {
            Status::of(scheduled) == Status::True && scheduled.observed_generation == self.placement.metadata.generation
        });
        match work.map(|work| work.annotation(ACCEPTED)) {
            Some(Some(recorded)) => annotations::split(Some(recorded)),
            // KubeFleet and release 0.1 kept no record, so only the status tells whether the spec has been edited.
            Some(None) if !was_delivered => BTreeSet::new(),
            Some(None) | None => mistakes::accept_all(self.terms),
        }
    }

    /// Whether a manifest that is no longer selected has to stay in the Work.
    fn must_stay(&self, id: &ResourceId, manifest: &Value, member: &Member, draft: &mut Draft) -> Result<bool> {
        match self.departures.of(id, manifest, !draft.mistakes.is_empty()) {
            Departure::Leaves => return Ok(false),
            Departure::Frozen => draft.frozen.push(id.clone()),
            Departure::Held => draft.held.push(id.clone()),
            Departure::Unconfirmed(cause) => draft.unconfirmed.push((id.clone(), cause)),
            Departure::LeavesOnceStarted => {
                draft.is_member_specific = true;
                return self.is_still_to_start(member, id);
            }
        }
        Ok(true)
    }

    fn is_still_to_start(&self, member: &Member, job: &ResourceId) -> Result<bool> {
        let works = api::<Work>(Some(&member_namespace(member.metadata.name())));
        let Some(Reported { metadata, status }) = works.get_view(self.placement.metadata.name())? else {
            return Ok(true);
        };
        let is_current = conditions::find(&status.conditions, APPLIED)
            .is_some_and(|it| it.observed_generation == metadata.generation);
        if !is_current {
            return Ok(true);
        }
        let entry = status.manifest_conditions.iter().find(|entry| entry.identifier.identity() == job.identity());
        Ok(match entry.and_then(|entry| conditions::find(&entry.conditions, APPLIED)) {
            None => true,
            Some(applied) if Status::of(applied) == Status::True => false,
            Some(failed) => {
                wasmfleet_sdk::now().0.as_second() - failed.last_transition_time.0.as_second() < JOB_RETRY_SECONDS
            }
        })
    }

    /// Before dropping manifests that a policy left out, confirms that the policy saw the current member and placement.
    fn confirm_policy_inputs(&self, Member { metadata: cached, .. }: &Member) -> Result<()> {
        let live = api::<MemberCluster>(None).live().get_view::<Metadata>(cached.name())?;
        if live.is_none_or(|live| live.metadata.labels() != cached.labels()) {
            return Err(Error::new("the member has changed, though the cache does not show it"));
        }
        self.departures.confirm_placement()
    }
}

/// What the placement's Works should say about deleting data.
pub fn release(placement: &ClusterResourcePlacement) -> Option<String> {
    placement.metadata.annotation(DELETE_DATA).filter(|value| *value == "true").map(Into::into)
}

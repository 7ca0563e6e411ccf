//! What to write for one manifest. Nothing is written that would change nothing.

use fleet_rules::applier::inventory::Inventory;
use fleet_rules::applier::step::Plan;
use fleet_rules::json::{annotation, is_deleting, items, members};
use fleet_rules::member::server_side::ServerSide;
use fleet_rules::member::update::Update;
use fleet_rules::member::{autoscaling, last_applied, owners, secrets};
use fleet_rules::modules::is_module;
use fleet_rules::work::WorkId;
use fleet_rules::{ResourceId, V1BETA1};
use fleet_v1beta1::strategy::{ApplyStrategy, ApplyType, WhenToApply};
use serde_json::Value;
use wasmfleet_sdk::{Api, Error, OwnerReference, Result};

use crate::compare::{self, Comparer};
use crate::finding::{Reason, Verdict};
use crate::{manifest, modules};

pub struct Planner<'a> {
    pub strategy: ApplyStrategy,
    pub inventory: &'a Inventory,
    pub comparer: &'a Comparer,
}

pub struct Planned {
    pub plan: Plan,
    pub desired: Value,
    /// The write undoes a change that was made on the member.
    pub reverts: bool,
}

pub fn is_owned_by(object: &Value, owner: &OwnerReference) -> bool {
    items(&object["metadata"]["ownerReferences"]).iter().any(|reference| reference["uid"] == owner.uid)
}

fn failed(error: Error) -> Verdict {
    Reason::ManifestApplyFailed.failing(error)
}

impl Planner<'_> {
    /// `object` comes from the cache. Before an update it is replaced by the live one.
    pub fn plan(&self, id: &WorkId, manifest: &Value, object: &mut Option<Value>) -> Result<Planned, Verdict> {
        let (target, unwritten) = (id.object(), |plan, desired| Ok(Planned { plan, desired, reverts: false }));
        if let Some(cached) = object {
            let desired = self.check(manifest, cached)?;
            if self.is_plainly_settled(&desired, cached).map_err(failed)? {
                return unwritten(Plan::Keep(cached.clone()), desired);
            }
            let live = self.comparer.request(&target, || compare::live_api(&target).get(&id.name));
            *object = live.map_err(|error| Reason::FailedToFindObjInMemberCluster.failing(error))?;
        }
        let Some(live) = object else {
            self.check_owners(manifest, &Value::Null)?;
            let desired = manifest::desired(manifest, &self.inventory.owner()).map_err(failed)?;
            return unwritten(self.inventory.plan_creation(id, self.to_create(&desired).map_err(failed)?), desired);
        };
        let desired = self.check(manifest, live)?;
        let plan = self.update(&desired, live).map_err(failed)?;
        let reverts = manifest::has_same_hash(&desired, live);
        let redacted = |error| failed(secrets::redact(error, &[manifest, &*live].map(secrets::values).concat()));
        if reverts && !drops_a_key(&desired, live) && self.changes_nothing(&target, &plan, live).map_err(redacted)? {
            self.comparer.note_settled(&desired, live);
            return unwritten(Plan::Keep(live.clone()), desired);
        }
        Ok(Planned { plan, desired, reverts })
    }

    /// Returns the desired object, if the strategy lets it be applied over this one.
    fn check(&self, manifest: &Value, live: &Value) -> Result<Value, Verdict> {
        let ours = self.inventory.owner();
        if is_deleting(live) {
            return Err(Reason::ManifestApplyFailed
                .saying("it is being deleted on the member, and is made again once it has gone"));
        }
        if !is_owned_by(live, &ours) {
            return Err(Reason::NotTakenOver.saying("the member has it already, and whenToTakeOver leaves it as it is"));
        }
        let mut desired = manifest::desired(manifest, &ours).map_err(failed)?;
        if self.strategy.when_to_apply == WhenToApply::IfNotDrifted && manifest::has_same_hash(&desired, live) {
            let found = self
                .comparer
                .compare(manifest, live)
                .map_err(|error| Reason::FailedToRunDriftDetection.failing(error))?;
            if !found.differences.is_empty() {
                let reason = if found.is_degraded { Reason::FoundDriftsInDegradedMode } else { Reason::FoundDrifts };
                return Err(reason
                    .saying(format!("it has drifted on the member, at {}", found.paths()))
                    .with(found.differences));
            }
        }
        self.check_owners(manifest, live)?;
        autoscaling::keep_replicas(&mut desired, live, Api::all()).map_err(failed)?;
        Ok(desired)
    }

    fn check_owners(&self, manifest: &Value, live: &Value) -> Result<(), Verdict> {
        let ours = self.inventory.owner();
        let mut others = owners(manifest).map_err(failed)?;
        others.extend(owners(live).map_err(failed)?.into_iter().filter(|owner| owner.uid != ours.uid));
        let refusal = match (others.iter().find(|owner| V1BETA1.applied_works.is_kind_of(owner)), others.first()) {
            (Some(rival), _) => {
                format!("it names the Work {} as an owner, and Works never share an object", rival.name)
            }
            (None, Some(other)) if !self.strategy.allow_co_ownership => {
                format!("the {} {} owns it too, and allowCoOwnership is off", other.kind, other.name)
            }
            _ => return Ok(()),
        };
        Err(Reason::ManifestApplyFailed.saying(refusal))
    }

    /// Whether it is known without a request that applying would change nothing.
    fn is_plainly_settled(&self, desired: &Value, cached: &Value) -> Result<bool> {
        if self.comparer.is_settled(desired, cached) {
            return Ok(true);
        }
        // Without a record only `managedFields` tell what was applied, and the cache has none.
        let has_record = annotation(cached, V1BETA1.last_applied_annotation).is_some_and(|record| !record.is_empty());
        let is_settled = has_record
            && manifest::has_same_hash(desired, cached)
            && matches!(self.update(desired, cached)?, Plan::Update(update) if update.is_empty(&V1BETA1));
        if is_settled {
            self.comparer.note_settled(desired, cached);
        }
        Ok(is_settled)
    }

    fn to_create(&self, desired: &Value) -> Result<Value> {
        let mut object = desired.clone();
        if self.strategy.r#type == ApplyType::ClientSideApply {
            last_applied::add(&mut object, &Value::Null, &V1BETA1)?;
        }
        Ok(object)
    }

    fn update(&self, desired: &Value, live: &Value) -> Result<Plan> {
        let is_guarded = self.strategy.when_to_apply == WhenToApply::IfNotDrifted;
        let is_module = is_module(&ResourceId::of(live));
        if self.strategy.r#type == ApplyType::ServerSideApply && !is_module {
            let mut apply = ServerSide::new(desired.clone(), live.clone(), &V1BETA1);
            apply.is_forced = self.strategy.is_forced();
            apply.is_guarded = is_guarded;
            return Ok(Plan::Apply(Box::new(apply)));
        }
        let owners = live["metadata"]["ownerReferences"].clone();
        let live = if is_module { modules::as_wholly_ours(live)? } else { live.clone() };
        let mut update = Update::new(desired.clone(), owners, self.to_create(desired)?, live, &V1BETA1)?;
        if is_guarded {
            update.guard();
        }
        Ok(Plan::Update(Box::new(update)))
    }

    /// The server may rewrite a value, as `1000m` to `1`, and then only a dry run tells.
    fn changes_nothing(&self, id: &ResourceId, plan: &Plan, live: &Value) -> Result<bool> {
        let api = compare::live_api(id);
        let answer = self.comparer.request(id, || match plan {
            Plan::Update(update) if update.is_empty(&V1BETA1) => Ok(Some(live.clone())),
            Plan::Update(update) => update.start(&api).map(|write| write.dry_run().stored()).transpose(),
            Plan::Apply(apply) => apply.dry_run(&api).map(Some),
            Plan::Keep(_) | Plan::Create(_) => Ok(None),
        });
        match answer {
            // The real write has other ways to try.
            Err(error) if error.code() == Some(422) || error.from_host().is_none() => Ok(false),
            answer => Ok(answer?.is_some_and(|answer| manifest::essence(&answer) == manifest::essence(live))),
        }
    }
}

/// Whether we have set a label or an annotation that the manifest no longer has. The hash leaves out reserved ones, and
/// an apply does not remove what a create has set.
fn drops_a_key(desired: &Value, live: &Value) -> bool {
    let entries = items(&live["metadata"]["managedFields"]).iter();
    entries.filter(|entry| entry["manager"] == V1BETA1.field_manager).any(|entry| {
        ["labels", "annotations"].iter().any(|field| {
            let keys = members(&entry["fieldsV1"]["f:metadata"][format!("f:{field}")])
                .filter_map(|(key, _)| key.strip_prefix("f:"));
            keys.filter(|key| !is_set_for_us(key, live)).any(|key| desired["metadata"][field][key].is_null())
        })
    })
}

/// The API server adds these to a create, and counts them as the creator's.
fn is_set_for_us(key: &str, live: &Value) -> bool {
    let from_template = !live["spec"]["template"]["metadata"]["labels"][key].is_null();
    from_template
        || [V1BETA1.last_applied_annotation, "kubernetes.io/metadata.name", "deprecated.daemonset.template.generation"]
            .contains(&key)
}

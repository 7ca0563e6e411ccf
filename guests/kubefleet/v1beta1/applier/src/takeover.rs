//! Whether a Work may become the owner of an object that the member has already.

use fleet_rules::annotations::KEPT_FOR;
use fleet_rules::applier::Applier;
use fleet_rules::hub::stays_behind::is_untouched_default_account;
use fleet_rules::json::annotation;
use fleet_rules::member::owners;
use fleet_rules::work::WorkId;
use fleet_rules::{V1ALPHA1, V1BETA1};
use fleet_v1beta1::strategy::WhenToTakeOver;
use fleet_v1beta1::work::Work;
use serde_json::{Value, json};
use wasmfleet_sdk::{Metadata, OwnerReference, Result, Write};

use crate::compare::{self, Comparer};
use crate::finding::Reason::FailedToTakeOver;
use crate::finding::Verdict;
use crate::siblings::Listing;

pub struct Takeover<'a> {
    pub applier: Applier<'a>,
    pub work: &'a Work,
    pub ours: &'a OwnerReference,
    pub comparer: &'a Comparer,
}

/// The owners that an object would keep.
#[derive(Default)]
struct Remaining {
    owners: Vec<OwnerReference>,
    /// The placement owns it already, through another Work.
    is_handed_over: bool,
}

impl Takeover<'_> {
    /// Returns the write that makes the object ours, or None if the strategy leaves it alone.
    pub fn decide(&self, id: &WorkId, manifest: &Value, live: &Value) -> Result<Option<Write<Value>>, Verdict> {
        let strategy = self.work.spec.apply_strategy;
        let Remaining { mut owners, is_handed_over } =
            self.remaining(id, live).map_err(|error| FailedToTakeOver.failing(error))?;
        // The member makes a default account by itself, possibly before the Work could.
        let was_ours =
            annotation(live, KEPT_FOR) == Some(&self.ours.name) && annotation(live, V1BETA1.hash_annotation).is_some();
        let is_due = is_handed_over || (!strategy.only_reports() && (was_ours || is_untouched_default_account(live)));
        if !is_due && strategy.when_to_take_over == WhenToTakeOver::Never {
            return Ok(None);
        }
        if let Some(rival) = owners.iter().find(|owner| V1BETA1.applied_works.is_kind_of(owner)) {
            return Err(
                FailedToTakeOver.saying(format!("the Work {} owns it, and Works never share an object", rival.name))
            );
        }
        if let Some(OwnerReference { kind, name, .. }) =
            owners.first().filter(|_| !is_handed_over && !strategy.allow_co_ownership)
        {
            return Err(FailedToTakeOver.saying(format!("the {kind} {name} owns it, and allowCoOwnership is off")));
        }
        if !is_due && strategy.when_to_take_over == WhenToTakeOver::IfNoDiff {
            let found = self.comparer.compare(manifest, live).map_err(|error| FailedToTakeOver.failing(error))?;
            if !found.differences.is_empty() {
                let message =
                    format!("whenToTakeOver is IfNoDiff, and the member's object differs at {}", found.paths());
                return Err(FailedToTakeOver.saying(message).with(found.differences));
            }
        }
        owners.push(self.ours.clone());
        let mut metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "ownerReferences": owners});
        if annotation(live, KEPT_FOR).is_some() {
            metadata["annotations"][KEPT_FOR] = Value::Null;
        }
        // An earlier placement's hash would make it pass for applied by this one, which may then delete it.
        if strategy.only_reports() && !is_handed_over && annotation(live, V1BETA1.hash_annotation).is_some() {
            metadata["annotations"][V1BETA1.hash_annotation] = Value::Null;
        }
        Ok(Some(compare::live_api(&id.object()).merge_patch(&id.name, &json!({"metadata": metadata}))))
    }

    /// Sets aside each AppliedWork that has no Work, and one that hands the object over.
    fn remaining(&self, id: &WorkId, live: &Value) -> Result<Remaining> {
        let (works, mut remaining) = (self.applier.works(), Remaining::default());
        for owner in owners(live)? {
            if !V1BETA1.applied_works.is_kind_of(&owner) && !V1ALPHA1.applied_works.is_kind_of(&owner) {
                remaining.owners.push(owner);
            } else if owner.name != self.ours.name {
                match works.get_view::<Listing>(&owner.name)? {
                    Some(other) if other.hands_over(id, &self.work.metadata) => remaining.is_handed_over = true,
                    None if works.clone().live().get_view::<Metadata>(&owner.name)?.is_none() => {}
                    _ => remaining.owners.push(owner),
                }
            }
        }
        Ok(remaining)
    }
}

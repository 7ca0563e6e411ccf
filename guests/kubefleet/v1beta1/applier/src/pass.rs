//! One pass over a Work's manifests: each is read, taken over, and then applied or compared.

use fleet_rules::annotations::KEPT_FOR;
use fleet_rules::applier::inventory::Inventory;
use fleet_rules::applier::outcome::Outcome;
use fleet_rules::applier::step::{Identifier, Step, Unusable};
use fleet_rules::applier::{Applier, restored, writing};
use fleet_rules::json::{annotation, is_deleting};
use fleet_rules::member::update::ApplyAction;
use fleet_rules::member::{containment, secrets};
use fleet_rules::modules::{is_code, is_module};
use fleet_rules::work::WorkId;
use fleet_v1beta1::keys;
use fleet_v1beta1::strategy::ComparisonOption;
use fleet_v1beta1::troubles::Difference;
use fleet_v1beta1::work::{GENERATOR, Work};
use serde_json::Value;
use wasmfleet_sdk::{Error, MetaExt, Result, Write, log, submit_stored};

use crate::compare::{self, Comparer};
use crate::finding::{Finding, Reason, Verdict};
use crate::planning::{self, Planned, Planner};
use crate::takeover::Takeover;
use crate::{modules, waves};

/// The field managers of Works that come from bindings. The second is KubeFleet's.
const GENERATORS: [&str; 2] = [GENERATOR, "hubagent"];

struct Item<'a> {
    id: WorkId,
    manifest: &'a Value,
    object: Option<Value>,
    /// Set once nothing more is to be done about it.
    verdict: Option<Verdict>,
}

pub struct Pass<'a> {
    applier: Applier<'a>,
    work: &'a Work,
    comparer: &'a Comparer,
    items: Vec<Item<'a>>,
    /// Some object could not be tracked.
    pub needs_polling: bool,
}

pub struct Applied {
    pub findings: Vec<Finding>,
    pub outcomes: Vec<Outcome>,
    pub has_reverted: bool,
}

impl<'a> Pass<'a> {
    pub fn read(applier: Applier<'a>, work: &'a Work, comparer: &'a Comparer) -> Self {
        let mut pass = Self { applier, work, comparer, items: Vec::new(), needs_polling: false };
        let mut identifier = Identifier::default();
        for (ordinal, manifest) in work.spec.workload.manifests.iter().enumerate() {
            let mut id = WorkId { ordinal, ..Default::default() };
            let identified = identifier.identify(manifest, &mut id).map_err(unusable);
            let (object, verdict) = match identified.and_then(|()| modules::check(applier, &id.object())) {
                Err(verdict) => (None, Some(verdict)),
                Ok(()) if is_code(&id.object()) && !work.spec.apply_strategy.only_reports() => {
                    (Some(manifest.clone()), Some(modules::store_code(manifest)))
                }
                Ok(()) => pass.find(&id).map_or_else(|verdict| (None, Some(verdict)), |object| (object, None)),
            };
            pass.items.push(Item { id, manifest, object, verdict });
        }
        pass
    }

    fn find(&mut self, id: &WorkId) -> Result<Option<Value>, Verdict> {
        let api = id.object().api();
        let found = api.get(&id.name).or_else(|_| {
            // Some kinds cannot be watched, and one unreadable object breaks the watch of its whole kind.
            self.needs_polling = true;
            self.comparer.request(&id.object(), || api.live().get(&id.name))
        });
        found.map_err(|error| Reason::FailedToFindObjInMemberCluster.failing(error))
    }

    /// Records every object that the Work is about to own, and takes over those that exist.
    pub fn claim(&mut self, inventory: &mut Inventory) -> Result<()> {
        let (work, ours) = (self.work, inventory.owner());
        let takeover = Takeover { applier: self.applier, work, ours: &ours, comparer: self.comparer };
        let (mut owned, mut adopted, mut writes) = (Vec::new(), Vec::new(), Vec::<(usize, Write<Value>)>::new());
        for item in self.items.iter_mut().filter(|item| item.verdict.is_none()) {
            match &item.object {
                None if work.spec.apply_strategy.only_reports() => {}
                Some(live) if !planning::is_owned_by(live, &ours) && is_deleting(live) => {}
                Some(live) if !planning::is_owned_by(live, &ours) => {
                    match takeover.decide(&item.id, item.manifest, live) {
                        Ok(Some(write)) => {
                            let is_on_record =
                                inventory.entries().iter().any(|entry| entry.id.identity() == item.id.identity());
                            let comes_back = is_on_record && annotation(live, KEPT_FOR) == Some(&ours.name);
                            let stays = containment::is_namespace(&item.id.object()) || is_module(&item.id.object());
                            adopted.extend((stays && !comes_back).then(|| item.id.clone()));
                            owned.push(item.id.clone());
                            writes.push((item.id.ordinal, write));
                        }
                        Ok(None) => {}
                        Err(verdict) => item.verdict = Some(verdict),
                    }
                }
                _ => owned.push(item.id.clone()),
            }
        }
        let is_generated = work.metadata.label(keys::BINDING).is_some();
        let is_safe =
            || Ok(!is_generated || restored::is_taken_up(self.applier, &work.metadata, &GENERATORS, "labels")?);
        if !work.spec.apply_strategy.only_reports() {
            inventory.claim_inherited(self.items.iter().map(|item| &item.id), is_safe)?;
        }
        inventory.record_ahead(work.head(), owned.iter())?;
        inventory.record_adopted(adopted.iter())?;

        let (ordinals, writes): (Vec<_>, Vec<_>) = writes.into_iter().unzip();
        for (ordinal, answer) in ordinals.into_iter().zip(submit_stored(writes)) {
            let item = &mut self.items[ordinal];
            match answer {
                Ok(taken) => {
                    log::info(format!("took over {}", item.id.object()));
                    item.object = Some(taken);
                }
                Err(error) => {
                    item.verdict = Some(Reason::FailedToTakeOver.failing(secrets::redact(error, &item.secret_values())))
                }
            }
        }
        Ok(())
    }

    pub fn compare(self) -> Vec<Finding> {
        let comparer = self.comparer;
        let finding = |Item { id, manifest, object, verdict }| {
            let verdict = verdict.unwrap_or_else(|| report_diff(comparer, manifest, object.as_ref()));
            Finding::new(id, object, verdict)
        };
        self.items.into_iter().map(finding).collect()
    }

    pub fn apply(mut self, inventory: &Inventory) -> Applied {
        let planner = Planner { strategy: self.work.spec.apply_strategy, inventory, comparer: self.comparer };
        let (mut steps, mut intents) = (Vec::new(), Vec::new());
        for item in &mut self.items {
            let planned =
                item.verdict.take().map_or_else(|| planner.plan(&item.id, item.manifest, &mut item.object), Err);
            let (plan, intent) = match planned {
                Ok(Planned { plan, desired, reverts }) => {
                    (Ok((compare::live_api(&item.id.object()), plan)), Ok((desired, reverts)))
                }
                Err(verdict) => (Err(Error::new(&verdict.message)), Err(verdict)),
            };
            steps.push(Step { id: item.id.clone(), plan, secret_values: item.secret_values() });
            intents.push(intent);
        }
        steps.sort_by_key(|step| waves::of(&step.id));
        let reported =
            self.work.status.manifest_conditions.iter().map(|entry| (&entry.identifier, entry.conditions.as_slice()));
        let outcomes = writing::run(steps, &self.work.metadata, reported, inventory.origins());

        let (mut findings, mut has_reverted) = (Vec::new(), false);
        for ((item, intent), outcome) in std::mem::take(&mut self.items).into_iter().zip(intents).zip(&outcomes) {
            let (object, verdict) = match (intent, &outcome.result) {
                (Err(verdict), _) => (item.object, verdict),
                (Ok(_), Err(error)) => (item.object, Reason::ManifestApplyFailed.failing(error.clone())),
                (Ok((desired, reverts)), Ok(applied)) => {
                    // A patch has only some fields, so its answer may show another's change to the rest.
                    if matches!(applied.action, ApplyAction::Created | ApplyAction::AppliedOnTheServer) {
                        self.comparer.note_settled(&desired, &applied.object);
                    }
                    if reverts {
                        log::info(format!("brought {} back to its manifest", item.id.object()));
                    }
                    has_reverted |= reverts;
                    (Some(applied.object.clone()), self.judge_applied(item.manifest, &applied.object))
                }
            };
            findings.push(Finding::new(item.id, object, verdict));
        }
        Applied { findings, outcomes, has_reverted }
    }

    /// A full comparison also finds the fields that the manifest does not set, which applying leaves alone.
    fn judge_applied(&self, manifest: &Value, object: &Value) -> Verdict {
        let applied = Reason::Applied.saying("It is applied");
        if self.work.spec.apply_strategy.comparison_option != ComparisonOption::FullComparison {
            return applied;
        }
        match self.comparer.compare(manifest, object) {
            Ok(found) => applied.with(found.differences),
            Err(error) => Reason::AppliedWithFailedDriftDetection.failing(error),
        }
    }
}

impl Item<'_> {
    fn secret_values(&self) -> Vec<String> {
        self.object.iter().chain([self.manifest]).flat_map(secrets::values).collect()
    }
}

fn unusable(unusable: Unusable) -> Verdict {
    let reason = match unusable {
        Unusable::Unreadable(error) if error.from_host().is_some() => return Reason::DecodingErred.failing(error),
        Unusable::Unreadable(_) => Reason::DecodingErred,
        Unusable::GeneratedName => Reason::FoundGenerateName,
        Unusable::Duplicate => Reason::Duplicated,
    };
    reason.saying(Error::from(unusable).to_string())
}

fn report_diff(comparer: &Comparer, manifest: &Value, object: Option<&Value>) -> Verdict {
    let Some(live) = object else {
        let whole = Difference { path: "/".into(), value_in_hub: "(the whole object)".into(), ..Default::default() };
        return Reason::FoundDiff.saying("The member does not have it").with(vec![whole]);
    };
    match comparer.compare(manifest, live) {
        Ok(found) if found.differences.is_empty() => Reason::NoDiffFound.saying("The member's object is the same"),
        Ok(found) => {
            let reason = if found.is_degraded { Reason::FoundDiffInDegradedMode } else { Reason::FoundDiff };
            reason.saying("The member's object differs").with(found.differences)
        }
        Err(error) => Reason::FailedToReportDiff.failing(error),
    }
}

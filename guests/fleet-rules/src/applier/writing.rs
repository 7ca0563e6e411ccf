//! Writing the planned objects. They go in order, except that slow and failing ones wait until the others are done.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Condition, Error, HostError, MetaExt, ObjectMeta, Write, submit_stored};

use super::outcome::{Applied, Outcome};
use super::step::{Plan, Step};
use crate::ResourceId;
use crate::annotations::{self, ORIGINS, Origins};
use crate::member::budget::{self, SlowRequestBudget};
use crate::member::update::{self, ApplyAction};
use crate::member::{containment, secrets};
use crate::work::{APPLIED, WorkId};

const NOT_TRIED: &str = "it is not tried yet, as the member answers other writes slowly";
/// With a last request of 15 s, this leaves half of a reconcile's minute for pruning and the report.
const SLOW_TIME: Duration = Duration::from_secs(15);
/// The number of writes that the host sends concurrently.
const BATCH: usize = 16;

struct Writer<'a> {
    budget: SlowRequestBudget,
    /// The last report's message for each manifest that was tried and failed.
    failed_before: BTreeMap<[&'a str; 4], &'a str>,
    origins_on_the_hub: Origins,
    origins_applied: Origins,
    /// The Namespaces and CRDs that this Work has yet to become an owner of.
    unowned_containers: Vec<ResourceId>,
    outcomes: Vec<Outcome>,
}

/// `reported` has each manifest's conditions in the Work's status. The outcomes are in the manifests' order.
pub fn run<'a>(
    steps: Vec<Step>,
    work: &ObjectMeta,
    reported: impl Iterator<Item = (&'a WorkId, &'a [Condition])>,
    origins_applied: Origins,
) -> Vec<Outcome> {
    let mut writer = Writer {
        budget: SlowRequestBudget::new(SLOW_TIME),
        failed_before: failures(reported),
        origins_on_the_hub: annotations::read_origins(work.annotation(ORIGINS)),
        origins_applied,
        unowned_containers: Vec::new(),
        outcomes: Vec::new(),
    };
    let (mut containers, mut slow, mut failing) = (Vec::<Step>::new(), Vec::new(), Vec::new());
    for step in steps {
        let object = step.id.object();
        let has_failed = writer.failed_before.contains_key(&step.id.identity());
        let is_inside = |container: &Step| containment::contains(&container.id.object(), &object, &step.id.resource);
        let needs_its_container = matches!(step.plan, Ok((_, Plan::Create(_)))) && containers.iter().any(is_inside);
        if !step.writes() || !(has_failed || writer.budget.is_slow(&object) || needs_its_container) {
            writer.write(vec![step]);
        } else if containment::is_container(&object) {
            containers.push(step);
        } else if has_failed {
            failing.push(step);
        } else {
            slow.push(step);
        }
    }
    for mut waiting in [containers, slow, failing] {
        if waiting.len() > BATCH {
            budget::rotate_randomly(&mut waiting);
        }
        while !waiting.is_empty() {
            writer.write(waiting.drain(..BATCH.min(waiting.len())).collect());
        }
    }
    writer.outcomes.sort_by_key(|outcome| outcome.id.ordinal);
    writer.outcomes
}

fn failures<'a>(reported: impl Iterator<Item = (&'a WorkId, &'a [Condition])>) -> BTreeMap<[&'a str; 4], &'a str> {
    let mut failures = BTreeMap::new();
    for (id, conditions) in reported {
        if let Some(applied) = conditions::find(conditions, APPLIED)
            && Status::of(applied) != Status::True
            && applied.message != NOT_TRIED
        {
            failures.insert(id.identity(), applied.message.as_str());
        }
    }
    failures
}

impl Writer<'_> {
    /// Sends these together.
    fn write(&mut self, mut steps: Vec<Step>) {
        for step in &mut steps {
            if let Some(obstacle) = self.obstacle(step) {
                step.plan = Err(obstacle);
            }
        }
        let writes: Vec<_> = steps.iter().map(first_write).collect();
        let is_sent: Vec<_> = writes.iter().map(Option::is_some).collect();
        let objects: Vec<_> = steps.iter().map(|step| step.id.object()).collect();
        let mut answers = Vec::new().into_iter();
        if is_sent.contains(&true) {
            answers = self.budget.time(&objects, || submit_stored(writes.into_iter().flatten())).into_iter();
        }
        for ((step, object), is_sent) in steps.into_iter().zip(objects).zip(is_sent) {
            let answer = if is_sent { answers.next() } else { None };
            let result = match step.plan {
                Ok((_, Plan::Keep(live))) => Ok((ApplyAction::Unchanged, live)),
                Ok((api, Plan::Create(new))) => self.budget.time([&object], || {
                    let send = |object: &Value| api.create(object).strict().stored();
                    update::create_after(answer.unwrap_or_else(|| send(&new)), &new, send)
                        .map(|made| (ApplyAction::Created, made))
                }),
                Ok((api, Plan::Update(update))) => {
                    let is_recreated = self.is_recreated(&object);
                    self.budget.time([&object], || update.finish(&api, answer, is_recreated))
                }
                Ok((api, Plan::Apply(apply))) => {
                    let is_recreated = self.is_recreated(&object);
                    self.budget.time([&object], || apply.finish(&api, answer, is_recreated))
                }
                Err(error) => Err(error),
            };
            if containment::is_container(&object) && result.as_ref().is_err_and(is_transient) {
                self.unowned_containers.push(object);
            }
            let result = result
                .map(|(action, object)| Applied { action, object })
                .map_err(|error| secrets::redact(error, &step.secret_values));
            self.outcomes.push(Outcome { id: step.id, result });
        }
    }

    fn obstacle(&self, step: &Step) -> Option<Error> {
        if step.writes() && self.budget.is_out_of_time() {
            return Some(Error::new(self.failed_before.get(&step.id.identity()).copied().unwrap_or(NOT_TRIED)));
        }
        // Another Work that drops that Namespace or CRD would take the new object along.
        let Ok((_, Plan::Create(_))) = step.plan else { return None };
        let object = step.id.object();
        let container =
            self.unowned_containers.iter().find(|it| containment::contains(it, &object, &step.id.resource))?;
        Some(Error::new(format!("it waits for its {} to be applied", container.kind)))
    }

    fn is_recreated(&self, object: &ResourceId) -> bool {
        let object = object.fingerprint();
        matches!((self.origins_applied.get(&object), self.origins_on_the_hub.get(&object)), (Some(was), Some(is)) if was != is)
    }
}

fn first_write(step: &Step) -> Option<Write<Value>> {
    match step.plan.as_ref().ok()? {
        (_, Plan::Keep(_)) => None,
        (api, Plan::Create(object)) => Some(api.create(object).strict()),
        (api, Plan::Update(update)) => update.start(api),
        (api, Plan::Apply(apply)) => apply.start(api),
    }
}

/// Whether a retry may succeed. The error is permanent if the object is the member's own, or if the grant or a policy
/// forbids the write.
fn is_transient(error: &Error) -> bool {
    !matches!(error.from_host(), None | Some(HostError::Denied(_) | HostError::Refused(_) | HostError::Invalid(_)))
}

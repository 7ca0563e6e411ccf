//! Comparing a manifest with the member's object. The answers that take a dry run are remembered until either changes.

use std::cell::RefCell;
use std::time::Duration;

use fleet_rules::go_json::fingerprint;
use fleet_rules::member::budget::SlowRequestBudget;
use fleet_rules::member::server_side::ServerSide;
use fleet_rules::member::update::HEADLESSNESS_IS_FIXED;
use fleet_rules::member::{autoscaling, hub_fields, secrets};
use fleet_rules::memo::Answers;
use fleet_rules::{ResourceId, V1BETA1, messages};
use fleet_v1beta1::strategy::ComparisonOption;
use fleet_v1beta1::troubles::Difference;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Result};

use crate::{diff, manifest};

/// An object that keeps changing is compared with the last dry run all the same.
const ATTEMPTS: usize = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Comparison {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
    /// The member would refuse the manifest, so its defaults count as differences.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_degraded: bool,
}

impl Comparison {
    pub fn paths(&self) -> String {
        messages::some(self.differences.iter().map(|difference| &difference.path))
    }

    fn of(hub: Value, member: Value) -> Self {
        let [hub, member] = [hub, member].map(|mut side| {
            let id = ResourceId::of(&side);
            hub_fields::strip(&mut side, &id);
            manifest::normalised(side)
        });
        Self { differences: diff::between(&hub, &member), is_degraded: false }
    }
}

pub fn live_api(id: &ResourceId) -> Api<Value> {
    id.api().live().managed_by(V1BETA1.field_manager)
}

pub struct Comparer {
    pub answers: Answers<Comparison>,
    option: ComparisonOption,
    budget: RefCell<SlowRequestBudget>,
}

impl Comparer {
    pub fn new(option: ComparisonOption, memo: Value) -> Self {
        Self {
            answers: Answers::from_memo(Some(memo)),
            option,
            budget: RefCell::new(SlowRequestBudget::new(Duration::MAX)),
        }
    }

    /// Sends a request about an object, unless one about its kind has just taken long to fail.
    pub fn request<T>(&self, id: &ResourceId, request: impl FnOnce() -> Result<T>) -> Result<T> {
        self.budget.borrow_mut().fail_once_per_kind(id, request)
    }

    pub fn compare(&self, manifest: &Value, live: &Value) -> Result<Comparison> {
        let mut hub = manifest::cleaned(manifest);
        autoscaling::keep_replicas(&mut hub, live, Api::all())?;
        if self.option == ComparisonOption::FullComparison {
            return Ok(Comparison::of(hub, live.clone()));
        }
        let inputs = |member: &Value| json!(["compared", hub, manifest::essence(member)]);
        if let Some(known) = self.answers.get(&inputs(live)) {
            return Ok(known);
        }
        let (id, mut member) = (ResourceId::of(manifest), live.clone());
        let (api, mut attempts_left) = (live_api(&id), ATTEMPTS);
        let comparison = loop {
            attempts_left -= 1;
            match self.request(&id, || ServerSide::new(hub.clone(), member.clone(), &V1BETA1).dry_run(&api)) {
                // The answer is about a newer object, whose changes would pass for differences.
                Ok(answer) if answer["metadata"]["resourceVersion"] != member["metadata"]["resourceVersion"] => {
                    match api.get(&id.name)?.filter(|_| attempts_left > 0) {
                        Some(newer) => member = newer,
                        None => return Ok(Comparison::of(answer, member)),
                    }
                }
                Ok(answer) => break Comparison::of(answer, member.clone()),
                Err(error) if error.code() == Some(422) || error.to_string() == HEADLESSNESS_IS_FIXED => {
                    break Comparison { is_degraded: true, ..Comparison::of(hub.clone(), member.clone()) };
                }
                Err(error) => return Err(secrets::redact(error, &[manifest, live].map(secrets::values).concat())),
            }
        };
        self.answers.put(&inputs(&member), comparison.clone());
        Ok(comparison)
    }

    /// Whether applying `desired` is known to leave this object as it is.
    pub fn is_settled(&self, desired: &Value, live: &Value) -> bool {
        self.answers.get(&settled(desired, live)).is_some()
    }

    pub fn note_settled(&self, desired: &Value, live: &Value) {
        self.answers.put(&settled(desired, live), Comparison::default());
    }
}

fn settled(desired: &Value, live: &Value) -> Value {
    json!(["settled", fingerprint(desired), manifest::essence(live)])
}

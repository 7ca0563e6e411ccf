//! Health for Jobs, and for the custom resources that follow the conventions of `Ready` and `observedGeneration`.

use fleet_rules::json::{items, text};
use fleet_rules::split_api_version;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::{FLEET_HEALTH, HealthState, LiveObject};
use wasmfleet_sdk::{Attachment, Error, Module, Policy, Result, Review, Verdict};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Each is `KIND.GROUP`. An object of these waits for `Ready` even while it has no status at all.
    #[serde(default)]
    kinds: Vec<String>,
}

pub fn add<'a>(module: Module<'a>, config: &'a Config) -> Result<Module<'a>> {
    if let Some(kind) = config
        .kinds
        .iter()
        .find(|kind| !kind.starts_with(char::is_uppercase) || !kind.contains('.') || kind.contains('/'))
    {
        return Err(Error::new(format!(
            "readiness.kinds: {kind:?} is not KIND.GROUP, such as Certificate.cert-manager.io"
        )));
    }
    let review = move |Review { object, .. }: Review<LiveObject>| {
        let kind = format!("{}.{}", object.kind, split_api_version(&object.api_version).0);
        let found = match kind.as_str() {
            _ if object.health.state != HealthState::Unknown => None,
            "Job.batch" => Some(of_job(&object)),
            _ => by_conventions(&object, config.kinds.contains(&kind)),
        };
        Ok(found.map_or(Verdict::Allow, |(state, reason)| object.with_health(state, reason)))
    };
    Ok(module.policy(Policy::new("readiness", review).attach(Attachment::at(FLEET_HEALTH))))
}

fn condition<'a>(object: &'a LiveObject, name: &str) -> &'a Value {
    items(&object.status["conditions"]).iter().find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

fn words(condition: &Value) -> String {
    let cause = ["message", "reason"].map(|field| text(&condition[field])).into_iter().find(|cause| !cause.is_empty());
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    format!("{} is {}{cause}", text(&condition["type"]), text(&condition["status"]))
}

fn of_job(job: &LiveObject) -> (HealthState, String) {
    if condition(job, "Failed")["status"] == "True" {
        (HealthState::Failed, words(condition(job, "Failed")))
    } else if condition(job, "Complete")["status"] == "True" {
        (HealthState::Available, "it is complete".into())
    } else if job.spec["suspend"] == true {
        (HealthState::Available, "it is suspended".into())
    } else {
        (HealthState::NotYet, "it has not completed".into())
    }
}

/// None if nothing says that its kind reports `Ready`.
fn by_conventions(object: &LiveObject, is_listed: bool) -> Option<(HealthState, String)> {
    let is_stale =
        |part: &Value| part["observedGeneration"].as_i64().is_some_and(|seen| Some(seen) < object.metadata.generation);
    let holds = |name| Some(condition(object, name)).filter(|it| it["status"] == "True" && !is_stale(it));
    let ready = condition(object, "Ready");
    if is_stale(&object.status) || is_stale(ready) {
        Some((HealthState::NotYet, "its controller has not seen the latest change yet".into()))
    } else if let Some(stalled) = holds("Stalled") {
        Some((HealthState::Failed, words(stalled)))
    } else if let Some(reconciling) = holds("Reconciling") {
        Some((HealthState::NotYet, words(reconciling)))
    } else if ready.is_null() {
        is_listed.then(|| (HealthState::NotYet, "it has no Ready condition yet".into()))
    } else {
        Some((if ready["status"] == "True" { HealthState::Available } else { HealthState::NotYet }, words(ready)))
    }
}

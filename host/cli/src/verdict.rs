//! Waits for the host's verdict on a spec that has been written.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_clusters::Objects;
use wasmfleet_engine::api::{
    ATTACHED, Module, PENDING, PREVIEWED, PROVEN, READY, ROLLED_BACK, SOURCE_UNAVAILABLE, SUSPENDED, TRIED, Truth,
};

use crate::progress::Step;

/// How long keys may fail before the first resync counts as failed. New RBAC, for one, takes a moment to apply.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Previewed,
    /// The revision serves, and has had a reconcile of every key.
    Tried,
    Proven,
}

#[derive(Debug, PartialEq)]
enum Progress {
    Done,
    Waiting(String),
    /// It may yet recover.
    Failing(String),
    Failed(String),
}

fn progress(module: &Module, goal: Goal) -> Progress {
    let name = module.name();
    let status = &module.status;
    let (subject, loaded) = if goal == Goal::Previewed { ("candidate", PREVIEWED) } else { ("revision", READY) };
    let loaded = if module.is_observed() { status.condition(loaded) } else { None };
    let Some(loaded) = loaded else {
        return Progress::Waiting("no host has seen it; is one running, and does its --module-selector match?".into());
    };
    match (loaded.status, loaded.reason.as_str()) {
        (Truth::True, _) | (_, SUSPENDED) => {}
        // The code was missing before this upload, and the host has yet to look again.
        (Truth::Unknown, _) | (_, SOURCE_UNAVAILABLE) => return Progress::Waiting(loaded.message.clone()),
        (_, ROLLED_BACK) => return Progress::Failed(format!("Module {name}: {}", loaded.message)),
        _ => return Progress::Failed(format!("the host refused the {subject} of {name}: {}", loaded.message)),
    }
    match status.condition(ATTACHED).map(|attached| (attached.status, attached.message.clone())) {
        Some((Truth::False, cause)) => {
            return Progress::Failed(format!("the Module {name} is loaded, but not attached: {cause}"));
        }
        Some((Truth::Unknown, cause)) => return Progress::Waiting(cause),
        _ => {}
    }
    if goal == Goal::Previewed {
        return Progress::Done;
    }
    // A script may run `status --exit-code` next.
    if let Some(pending) = status.conditions.iter().find(|condition| condition.reason == PENDING)
        && !module.spec.suspend
    {
        return Progress::Waiting(format!("its condition {} is still unknown", pending.r#type));
    }
    if !status.revisions.is_on_probation() {
        return Progress::Done;
    }
    match (goal, status.condition(TRIED)) {
        (Goal::Proven, _) if module.spec.suspend => {
            Progress::Failed(format!("the Module {name} is suspended, so its probation cannot end"))
        }
        _ if module.spec.suspend => Progress::Done,
        (_, Some(tried)) if tried.status == Truth::False => Progress::Failing(tried.message.clone()),
        (_, Some(tried)) if tried.status == Truth::Unknown && tried.message.is_empty() => {
            Progress::Waiting("not every key has had a reconcile".into())
        }
        (_, Some(tried)) if tried.status == Truth::Unknown => Progress::Waiting(tried.message.clone()),
        (Goal::Proven, _) => {
            Progress::Waiting(status.condition(PROVEN).map(|proven| proven.message.clone()).unwrap_or_default())
        }
        _ => Progress::Done,
    }
}

/// The Module, once the spec that was written has reached `goal`. A probation's duration comes on top of `timeout`.
pub async fn wait(modules: &Objects, written: &Module, goal: Goal, mut timeout: Duration) -> Result<Value> {
    let name = written.name();
    let began = Instant::now();
    let mut failing_since = None;
    if goal == Goal::Proven {
        timeout += written.spec.probation.duration().unwrap_or_default();
    }
    let step = Step::begin(&format!("Waiting for the host's verdict on {name}"));
    loop {
        let object: Value =
            modules.get(name).await?.with_context(|| format!("the Module {name} was deleted meanwhile"))?;
        let module = Module::deserialize(&object)?;
        let (now, wanted) = (&module.spec, &written.spec);
        ensure!(
            (&now.revision, &now.candidate) == (&wanted.revision, &wanted.candidate),
            "someone else changed the Module {name} meanwhile"
        );
        let is_late = began.elapsed() >= timeout;
        match progress(&module, goal) {
            Progress::Done => return Ok(object),
            Progress::Failed(cause) => bail!(cause),
            Progress::Failing(cause) => {
                step.update(&cause);
                let has_lasted = failing_since.get_or_insert_with(Instant::now).elapsed() >= GRACE;
                if is_late || (has_lasted && goal == Goal::Tried) {
                    bail!("the revision of {name} serves, but fails, and stays on probation: {cause}");
                }
            }
            Progress::Waiting(cause) => {
                step.update(&cause);
                failing_since = None;
                ensure!(!is_late, "the Module {name} is written, but has no verdict after {timeout:?}: {cause}");
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// With an active revision that is on probation, and conditions as (type, status, reason).
    fn module(conditions: &[(&str, &str, &str)]) -> Module {
        let spec = json!({"source": {"builtin": "b"}});
        let condition = |(name, status, reason): &(&str, &str, &str)| json!({"type": name, "status": status, "reason": reason, "message": "why", "lastTransitionTime": ""});
        let status = json!({
            "observedGeneration": 1,
            "conditions": conditions.iter().map(condition).collect::<Value>(),
            "active": {"id": "a", "digest": "", "since": "", "revision": spec},
        });
        Module::deserialize(json!({"metadata": {"name": "m", "generation": 1}, "spec": spec, "status": status}))
            .unwrap()
    }

    #[test]
    fn serving_is_not_done_before_every_key_has_been_tried_nor_proven_before_the_probation_ends() {
        let with = |tried| module(&[(READY, "True", ""), (PROVEN, "Unknown", ""), (TRIED, tried, "")]);
        assert!(matches!(progress(&with("Unknown"), Goal::Tried), Progress::Waiting(_)));
        assert_eq!(progress(&with("False"), Goal::Tried), Progress::Failing("why".into()));
        assert_eq!(progress(&with("True"), Goal::Tried), Progress::Done);

        let mut tried = with("True");
        assert_eq!(progress(&tried, Goal::Proven), Progress::Waiting("why".into()));
        tried.status.revisions.last_good = tried.status.revisions.active.clone();
        assert_eq!(progress(&tried, Goal::Proven), Progress::Done);
        let pending = module(&[(READY, "True", ""), (TRIED, "True", ""), ("Authorized", "Unknown", PENDING)]);
        assert!(matches!(progress(&pending, Goal::Tried), Progress::Waiting(cause) if cause.contains("Authorized")));
        let rolled_back = module(&[(READY, "False", ROLLED_BACK)]);
        assert_eq!(progress(&rolled_back, Goal::Tried), Progress::Failed("Module m: why".into()));
    }
}

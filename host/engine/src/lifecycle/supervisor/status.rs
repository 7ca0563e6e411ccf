//! Computes a Module's status. The same facts give the same status, so a healthy Module causes no writes.

use super::candidate::Previewed;
use crate::api::{
    self, ATTACHED, AUTHORIZED, Condition, ConflictingHost, EXCLUSIVE, Module, PASSING, PREVIEWED, PROVEN, READY,
    Revisions, SUSPENDED, SYNCED, Status, TRIED, Truth,
};
use crate::context::Problem;
use crate::controller::{Runner, Serving};
use crate::lifecycle::authorization::Refusals;
use crate::lifecycle::load_task::LoadState;
use crate::revision::WatchHealth;
use crate::revision::probation::Assessment;
use crate::util::text;

const REFUSALS_SHOWN: usize = 8;

/// None means that there is no news, and the condition stays as it is.
type Finding = Option<(Truth, &'static str, String)>;

pub(super) struct Facts<'a> {
    pub loading: &'a LoadState,
    pub revisions: &'a Revisions,
    pub runner: &'a Runner,
    pub refusals: Refusals,
    /// None with no candidate.
    pub preview: Option<Previewed>,
    /// None until the webhooks are registered as they should be.
    pub webhooks: Option<Result<(), String>>,
    pub conflicting_host: Option<ConflictingHost>,
    /// The serving revision's latest assessment, if it has been on probation since this host started.
    pub assessment: Option<&'a Assessment>,
}

pub(super) fn compute(
    module: &Module,
    Facts { loading, revisions, runner, refusals, preview, webhooks, conflicting_host, assessment }: Facts,
) -> Status {
    let before = &module.status;
    let generation = module.metadata.generation.unwrap_or_default();
    let serving = runner.serving();
    let (candidate, previewed) = preview.map(|preview| (preview.status, preview.condition)).unzip();
    let mut status = Status {
        observed_generation: generation,
        revisions: revisions.clone(),
        candidate: candidate.flatten(),
        host: Some(runner.context.host.identity()),
        conflicting_host: conflicting_host.clone(),
        failure_report: None,
        ..before.clone()
    };
    let mut findings = vec![(READY, ready(module, loading, runner, serving.as_deref()))];
    if let Some(serving) = &serving {
        let id = |revisions: &Revisions| revisions.active.as_ref().map(|active| active.id.clone());
        let swapped = id(&before.revisions) != id(revisions);
        // What was found for the previous revision says nothing about this one.
        let or_pending = |finding: Finding| finding.or(swapped.then(|| (Truth::Unknown, api::PENDING, String::new())));
        let key_states = runner.context.key_states.lock();
        let shown = |trap: api::LastTrap| api::LastTrap { message: text::message(&trap.message), ..trap };
        status.last_trap = key_states.last_trap.clone().map(shown).or(status.last_trap);
        status.failing_keys = key_states.failing_keys();
        findings.extend([
            (SYNCED, or_pending(synced(serving))),
            (PASSING, Some(passing(key_states.worst()))),
            (AUTHORIZED, or_pending(authorized(&refusals))),
            (PROVEN, Some(proven(module, revisions, serving, assessment, swapped))),
        ]);
    } else if loading.failure().is_some() {
        status.failing_keys.clear();
        status
            .conditions
            .retain(|condition| [READY, ATTACHED, PREVIEWED, EXCLUSIVE].contains(&condition.r#type.as_str()));
    }
    let is_on_probation = serving.is_some() && revisions.is_on_probation();
    let has_policies = !module.spec.revision.policies.is_empty()
        || serving.is_some_and(|serving| !serving.revision.spec.policies.is_empty());
    for (name, finding) in [
        (ATTACHED, has_policies.then(|| attached(module, runner, webhooks))),
        (PREVIEWED, previewed),
        (TRIED, is_on_probation.then(|| tried(assessment))),
        (EXCLUSIVE, conflicting_host.map(|conflicting_host| contested(runner, &conflicting_host))),
    ] {
        match finding {
            Some(finding) => findings.push((name, Some(finding))),
            None => status.conditions.retain(|condition| condition.r#type != name),
        }
    }
    for (name, finding) in findings {
        let Some((truth, reason, message)) = finding else { continue };
        let since =
            before.condition(name).filter(|old| old.status == truth).map(|old| old.last_transition_time.clone());
        let condition = Condition {
            r#type: name.into(),
            status: truth,
            reason: reason.into(),
            message: text::message(&message),
            observed_generation: generation,
            last_transition_time: since.unwrap_or_else(api::timestamp),
        };
        match status.conditions.iter_mut().find(|old| old.r#type == name) {
            Some(old) => *old = condition,
            None => status.conditions.push(condition),
        }
    }
    status
}

fn ready(module: &Module, loading: &LoadState, runner: &Runner, serving: Option<&Serving>) -> Finding {
    let meanwhile = serving.map_or(String::new(), |serving| format!("; revision {} stays active", serving.revision.id));
    Some(match loading {
        // A host that has restarted keeps the condition that it reported before.
        LoadState::Idle | LoadState::Loading if module.is_observed() => return None,
        LoadState::Idle | LoadState::Loading => {
            (Truth::Unknown, "Loading", format!("the revision is being loaded{meanwhile}"))
        }
        LoadState::Failed { failure, .. } => (Truth::False, failure.reason, format!("{}{meanwhile}", failure.message)),
        LoadState::Loaded if !module.spec.suspend => (Truth::True, "Serving", String::new()),
        LoadState::Loaded if runner.is_idle() => (Truth::False, SUSPENDED, "spec.suspend is set".into()),
        LoadState::Loaded => (Truth::Unknown, "Suspending", "the last reconciles are finishing".into()),
    })
}

fn synced(serving: &Serving) -> Finding {
    let watches = serving.watches.iter().chain(serving.rest.iter().flat_map(|rest| &rest.watches));
    match watches.map(|watch| watch.health()).max() {
        None | Some(WatchHealth::Working) => Some((Truth::True, "Watching", String::new())),
        Some(WatchHealth::Starting) => None,
        Some(WatchHealth::Failed(cause)) => Some((Truth::False, "WatchFailed", cause)),
    }
}

fn proven(
    module: &Module,
    revisions: &Revisions,
    serving: &Serving,
    assessment: Option<&Assessment>,
    swapped: bool,
) -> (Truth, &'static str, String) {
    // A pipeline that waits for this must not take the old revision's probation for the new one's.
    if module.spec.unreadable.is_some()
        || revisions.active.as_ref().is_none_or(|active| active.revision != module.spec.revision)
    {
        return (Truth::False, "NotActive", String::new());
    } else if !revisions.is_on_probation() {
        let said = module.status.condition(PROVEN).filter(|proven| proven.status == Truth::True && !swapped);
        let untried = match assessment {
            Some(Assessment::Clear { untried, .. }) => untried.clone(),
            _ => said.map(|proven| proven.message.clone()),
        };
        return (Truth::True, "LastGood", untried.unwrap_or_default());
    }
    let period = revisions.probation_period(&module.spec.probation).unwrap_or_default();
    let wait = if period.is_zero() { String::new() } else { format!("{} and ", humantime::format_duration(period)) };
    let lacks_steps = revisions.probation_step.is_none() && !module.spec.probation.steps.is_empty();
    let skipped = if lacks_steps && !revisions.is_first() {
        "; it takes no steps, as it was good before or no proven revision can serve the other keys with its permissions"
    } else {
        ""
    };
    let message = match revisions.canary_percent().zip(serving.rest.as_ref()) {
        None => format!("it becomes the last good revision after {wait}a reconcile of every key{skipped}"),
        Some((percent, rest)) => format!(
            "it serves {percent}% of the keys and revision {} the rest, and gets more after {wait}a trial of every key",
            rest.revision.id
        ),
    };
    (Truth::Unknown, api::ON_PROBATION, message)
}

fn tried(assessment: Option<&Assessment>) -> (Truth, &'static str, String) {
    match assessment {
        None | Some(Assessment::Incomplete) => (Truth::Unknown, "Sweeping", String::new()),
        Some(Assessment::Blocked(cause)) => (Truth::False, "NotProvable", cause.clone()),
        Some(Assessment::Clear { untried, is_final: false }) => {
            (Truth::Unknown, "Outage", untried.clone().unwrap_or_default())
        }
        Some(Assessment::Clear { untried, .. }) => (Truth::True, "NoWorse", untried.clone().unwrap_or_default()),
    }
}

fn attached(module: &Module, runner: &Runner, webhooks: Option<Result<(), String>>) -> (Truth, &'static str, String) {
    let policies = &runner.context.host.policies;
    let mut open = policies.open_points();
    open.sort();
    open.dedup();
    match (policies.attached_points(module.name()).iter().find(|point| !open.contains(point)), webhooks) {
        (Some(point), _) => (
            Truth::False,
            "UnknownPoint",
            format!("no module of this host opens the point {point}; there are {}", open.join(", ")),
        ),
        (_, Some(Err(cause))) => (Truth::False, "WebhookFailed", cause),
        (_, None) => (Truth::Unknown, "Registering", "the webhooks are being registered".into()),
        (_, Some(Ok(()))) => (Truth::True, "Attached", String::new()),
    }
}

fn contested(runner: &Runner, conflicting_host: &ConflictingHost) -> (Truth, &'static str, String) {
    let message = format!(
        "the host {} runs it, and the host {} selects it too",
        runner.context.host.options.name, conflicting_host.name
    );
    (Truth::False, "SelectedTwice", message)
}

fn passing(worst: Option<(Problem, String)>) -> (Truth, &'static str, String) {
    match worst {
        None => (Truth::True, "NoFailingKeys", String::new()),
        Some((problem, message)) => (Truth::False, problem.reason(), message),
    }
}

fn authorized(refusals: &Refusals) -> Finding {
    Some(match refusals.as_ref()? {
        Ok(refused) if refused.is_empty() => (Truth::True, "Allowed", String::new()),
        Ok(refused) => {
            let shown: Vec<_> = refused.iter().take(REFUSALS_SHOWN).map(String::as_str).collect();
            let more = if refused.len() > shown.len() { "; and more" } else { "" };
            (
                Truth::False,
                "HostForbidden",
                format!("the host's own RBAC does not allow it to {}{more}", shown.join("; ")),
            )
        }
        Err(error) => (Truth::Unknown, "ReviewFailed", error.to_string()),
    })
}

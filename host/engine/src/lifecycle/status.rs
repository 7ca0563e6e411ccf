//! A Module's status, from what the host knows of it. The same facts give the same status, so a sound one is quiet.

use super::assessment::Assessment;
use super::authorization::Verdict;
use super::candidate::Previewed;
use super::revision::LoadFailure;
use crate::api::{
    self, ATTACHED, AUTHORIZED, Condition, EXCLUSIVE, Module, PASSING, PREVIEWED, PROVEN, READY, Revisions, Rival,
    SUSPENDED, SYNCED, Status, TRIED, Truth,
};
use crate::runner::{Runner, Serving, Trouble};
use crate::telemetry;

const REFUSALS_SHOWN: usize = 8;

/// How far the spec's own revision has come.
pub(super) enum Progress {
    Loading,
    Loaded,
    Failed(LoadFailure),
}

/// None means that there is no news, and the condition stays as it is.
type Finding = Option<(Truth, &'static str, String)>;

pub(super) struct Facts<'a> {
    pub progress: &'a Progress,
    pub revisions: &'a Revisions,
    pub runner: &'a Runner,
    pub authorization: Verdict,
    /// None with no candidate.
    pub preview: Option<Previewed>,
    /// None until they are registered as they should be.
    pub webhooks: Option<Result<(), String>>,
    pub rival: Option<Rival>,
    /// The latest of the serving revision, if it has been on probation in this host's time.
    pub assessment: Option<&'a Assessment>,
}

pub(super) fn compute(
    module: &Module,
    Facts { progress, revisions, runner, authorization, preview, webhooks, rival, assessment }: Facts,
) -> Status {
    let (before, generation, serving) =
        (&module.status, module.metadata.generation.unwrap_or_default(), runner.serving());
    let (candidate, previewed) = preview.map(|preview| (preview.status, preview.condition)).unzip();
    let mut status = Status {
        observed_generation: generation,
        revisions: revisions.clone(),
        candidate: candidate.flatten(),
        host: Some(runner.services.host.identity()),
        rival: rival.clone(),
        accusation: None,
        ..before.clone()
    };
    let mut findings = vec![(READY, ready(module, progress, runner, serving.as_deref()))];
    if let Some(serving) = &serving {
        let id = |revisions: &Revisions| revisions.active.as_ref().map(|active| active.id.clone());
        let swapped = id(&before.revisions) != id(revisions);
        // What was found for the previous revision says nothing about this one.
        let or_pending = |finding: Finding| finding.or(swapped.then(|| (Truth::Unknown, api::PENDING, String::new())));
        let ledger = runner.services.ledger.lock();
        let shown = |trap: api::LastTrap| api::LastTrap { message: telemetry::message(&trap.message), ..trap };
        status.last_trap = ledger.last_trap.clone().map(shown).or(status.last_trap);
        findings.extend([
            (SYNCED, or_pending(synced(serving))),
            (PASSING, Some(passing(ledger.worst()))),
            (AUTHORIZED, or_pending(authorized(&authorization))),
            (PROVEN, Some(proven(module, revisions, assessment, swapped))),
        ]);
    } else if matches!(progress, Progress::Failed(_)) {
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
        (EXCLUSIVE, rival.map(|rival| contested(runner, &rival))),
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
            message: telemetry::message(&message),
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

fn ready(module: &Module, progress: &Progress, runner: &Runner, serving: Option<&Serving>) -> Finding {
    let meanwhile = serving.map_or(String::new(), |serving| format!("; revision {} stays active", serving.revision.id));
    Some(match progress {
        // A host that has restarted need not unsay what it found before.
        Progress::Loading if module.is_observed() => return None,
        Progress::Loading => (Truth::Unknown, "Loading", format!("the revision is being loaded{meanwhile}")),
        Progress::Failed(failure) => (Truth::False, failure.reason, format!("{}{meanwhile}", failure.message)),
        Progress::Loaded if !module.spec.suspend => (Truth::True, "Serving", String::new()),
        Progress::Loaded if runner.is_idle() => (Truth::False, SUSPENDED, "spec.suspend is set".into()),
        Progress::Loaded => (Truth::Unknown, "Suspending", "the last passes are finishing".into()),
    })
}

fn synced(serving: &Serving) -> Finding {
    match serving.primaries.iter().filter_map(|primary| primary.check().err()).max() {
        None => Some((Truth::True, "Watching", String::new())),
        Some(cause) => Some((Truth::False, "WatchFailed", cause?)),
    }
}

fn proven(
    module: &Module,
    revisions: &Revisions,
    assessment: Option<&Assessment>,
    swapped: bool,
) -> (Truth, &'static str, String) {
    // Or a pipeline that waits for this would take the old revision's word for the new one's.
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
    (Truth::Unknown, api::ON_PROBATION, format!("it becomes the last good revision after {wait}a pass over every key"))
}

fn tried(assessment: Option<&Assessment>) -> (Truth, &'static str, String) {
    match assessment {
        None | Some(Assessment::Sweeping) => (Truth::Unknown, "Sweeping", String::new()),
        Some(Assessment::Blocked(cause)) => (Truth::False, "NotProvable", cause.clone()),
        Some(Assessment::Clear { untried, is_final: false }) => {
            (Truth::Unknown, "Outage", untried.clone().unwrap_or_default())
        }
        Some(Assessment::Clear { untried, .. }) => (Truth::True, "NoWorse", untried.clone().unwrap_or_default()),
    }
}

fn attached(module: &Module, runner: &Runner, webhooks: Option<Result<(), String>>) -> (Truth, &'static str, String) {
    let policies = &runner.services.host.policies;
    let open = policies.open_points();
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

fn contested(runner: &Runner, rival: &Rival) -> (Truth, &'static str, String) {
    let message =
        format!("the host {} runs it, and the host {} selects it too", runner.services.host.options.name, rival.name);
    (Truth::False, "SelectedTwice", message)
}

fn passing(worst: Option<(Trouble, String)>) -> (Truth, &'static str, String) {
    match worst {
        None => (Truth::True, "NoFailingKeys", String::new()),
        Some((Trouble::Trapping, message)) => (Truth::False, "Trapped", message),
        Some((Trouble::Failing, message)) => (Truth::False, "Failed", message),
        Some((Trouble::WakingItself, message)) => (Truth::False, "SelfWaking", message),
    }
}

fn authorized(verdict: &Verdict) -> Finding {
    Some(match verdict.as_ref()? {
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

//! A Module's status, from what the host knows of it. The same facts give the same status, so a sound one is quiet.

use super::authorization::Verdict;
use super::revision::LoadFailure;
use crate::api::{self, AUTHORIZED, Active, Condition, Module, PASSING, READY, SUSPENDED, SYNCED, Status, Truth};
use crate::primary::Attachment;
use crate::runner::{Runner, Serving, Trouble};
use crate::telemetry::shorten;

const REFUSALS_SHOWN: usize = 8;

/// How far the spec's own revision has come.
pub(super) enum Progress {
    Loading,
    Loaded,
    Failed(LoadFailure),
}

/// None means that there is no news, and the condition stays as it is.
type Finding = Option<(Truth, &'static str, String)>;

pub(super) fn compute(module: &Module, progress: &Progress, runner: &Runner, authorization: &Verdict) -> Status {
    let (before, generation, serving) =
        (&module.status, module.metadata.generation.unwrap_or_default(), runner.serving());
    let mut status = Status { observed_generation: generation, ..before.clone() };
    let mut findings = vec![(READY, ready(module, progress, runner, serving.as_deref()))];
    if let Some(serving) = &serving {
        let revision = &serving.revision;
        let swapped = before.active.as_ref().is_none_or(|active| active.id != revision.id);
        if swapped {
            let (id, digest) = (revision.id.clone(), revision.guest.digest.clone());
            status.active = Some(Active {
                id,
                digest,
                since: api::timestamp(),
                revision: revision.spec.clone(),
                overview: revision.description.overview.clone(),
            });
        }
        // What was found for the previous revision says nothing about this one.
        let or_pending = |finding: Finding| finding.or(swapped.then(|| (Truth::Unknown, "Pending", String::new())));
        let ledger = runner.services.ledger.lock();
        status.last_trap = ledger.last_trap.clone().or(status.last_trap);
        findings.extend([
            (SYNCED, or_pending(synced(serving))),
            (PASSING, Some(passing(ledger.worst()))),
            (AUTHORIZED, or_pending(authorized(authorization))),
        ]);
    } else if matches!(progress, Progress::Failed(_)) {
        status.conditions.retain(|condition| condition.r#type == READY);
    }
    for (name, finding) in findings {
        let Some((truth, reason, message)) = finding else { continue };
        let since =
            before.condition(name).filter(|old| old.status == truth).map(|old| old.last_transition_time.clone());
        let condition = Condition {
            r#type: name.into(),
            status: truth,
            reason: reason.into(),
            message: shorten(&message).into(),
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
    let mut complete = true;
    for primary in &serving.primaries {
        let failure = match primary.attachment() {
            Attachment::Failed(error) => Some(error),
            Attachment::Attached(cache, _) if !cache.is_filling() => cache.check().err(),
            _ => {
                complete = false;
                None
            }
        };
        if let Some(error) = failure {
            return Some((Truth::False, "WatchFailed", format!("controller {}: {error}", primary.id.name)));
        }
    }
    complete.then(|| (Truth::True, "Watching", String::new()))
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

//! The controller of a member's Works.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_rules::applier::intent::{self, MembershipState};
use fleet_rules::applier::inventory::Inventory;
use fleet_rules::applier::outcome::Outcome;
use fleet_rules::applier::{Applier, Scope, sharing, withdrawal};
use fleet_rules::messages;
use fleet_rules::work::WorkId;
use fleet_v1beta1::stage::{self, APPLIED, AVAILABLE, DIFF_REPORTED};
use fleet_v1beta1::work::{Work, WorkStatus};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::{self, Stamp};
use wasmfleet_sdk::{Condition, Context, Error, MetaExt, Metric, Next, Request, Result, now_precisely};

use crate::compare::Comparer;
use crate::finding::Finding;
use crate::pass::Pass;
use crate::{deletion, health, modules, siblings, status};

pub const WORKS_PROCESSED: Metric = Metric::counter(
    "fleet_work_processing_requests_total",
    "Passes over a Work, by the reasons of its conditions.",
    &["apply_status", "availability_status", "diff_reporting_status"],
);
pub const MANIFESTS_PROCESSED: Metric = Metric::counter(
    "fleet_manifest_processing_requests_total",
    "Passes over a manifest, by the reasons of its conditions and by what was found.",
    &[
        "apply_status",
        "availability_status",
        "diff_reporting_status",
        "drift_detection_status",
        "diff_detection_status",
    ],
);
const POLL: Duration = Duration::from_secs(5);
const AFTER_POLICY_FAILURE: Duration = Duration::from_secs(15);
/// Slows a fight with a controller on the member that keeps changing the same field.
const PAUSE_AFTER_REVERT_MS: i64 = 1000;
/// A conflict only means that the cache was behind, and this many in a row are retried and not reported.
const QUIET_CONFLICTS: u32 = 3;
const AFTER_CONFLICT: Duration = Duration::from_millis(50);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    answers: Value,
    conflicts: u32,
    reverted_at_ms: i64,
}

pub fn reconcile(applier: Applier, request: Request<Work>) -> Result<Next> {
    let Some(mut work) = request.object else { return Ok(Next::wait()) };
    match (applier.scope == Scope::Modules, modules::are_in(&work)) {
        (true, true) => modules::localize(&mut work, &applier.member.name)?,
        (true, false) => return Ok(Next::wait()),
        (false, true) => return modules::refuse_without_installer(applier, &work).map(|()| Next::wait()),
        (false, false) => {}
    }
    let (works, finalizer) = (applier.works(), applier.fleet.work_finalizer);
    let memo: Memo = request.memo.and_then(|memo| serde_json::from_value(memo).ok()).unwrap_or_default();
    match intent::state(applier)? {
        MembershipState::Joined if work.metadata.is_deleting() => deletion::reconcile(applier, &work),
        MembershipState::Joined => {
            let since_revert = now_precisely().as_millisecond() - memo.reverted_at_ms;
            if (0..PAUSE_AFTER_REVERT_MS).contains(&since_revert) {
                return Ok(Next::after(Duration::from_millis(PAUSE_AFTER_REVERT_MS.abs_diff(since_revert)))
                    .with_memo(json!(memo)));
            }
            // A finalizer that is put back after a leave would hold the member's namespace.
            if !work.metadata.has_finalizer(finalizer) && intent::live_state(applier)? != MembershipState::Joined {
                return Ok(Next::wait());
            }
            sharing::take_request(applier.fleet, work.metadata.name())?;
            // The inventory is opened before the finalizer is added, so that every Work with the finalizer has one.
            let inventory =
                Inventory::open(applier.fleet, work.head()).or_else(|error| blocked(applier, &work, error))?;
            works.add_finalizer(&mut work.metadata, finalizer)?;
            process(applier, &work, inventory, memo)
        }
        MembershipState::Leaving => works.remove_finalizer(&work.metadata, finalizer).map(|()| Next::wait()),
        MembershipState::Unknown => Ok(Next::wait()),
    }
}

fn process(applier: Applier, work: &Work, mut inventory: Inventory, before: Memo) -> Result<Next> {
    let comparer = Comparer::new(work.spec.apply_strategy.comparison_option, before.answers);
    let mut memo = Memo::default();
    let mut pass = Pass::read(applier, work, &comparer);
    let mut wait = if pass.needs_polling { POLL.min(applier.resync_period) } else { applier.resync_period };
    pass.claim(&mut inventory).or_else(|error| blocked(applier, work, error))?;
    let (mut findings, pruned) = if work.spec.apply_strategy.only_reports() {
        (pass.compare(), Ok(Vec::new()))
    } else {
        let applied = pass.apply(&inventory);
        if applied.has_reverted {
            memo.reverted_at_ms = now_precisely().as_millisecond();
        }
        (applied.findings, prune(applier, work, applied.outcomes, &mut inventory))
    };
    if applier.scope != Scope::Modules && !health::ask_policies(&applier.member.name, &mut findings)? {
        wait = wait.min(AFTER_POLICY_FAILURE);
    }
    memo.answers = comparer.answers.to_memo();

    let named =
        |Finding { id, verdict, .. }: &Finding| Err::<(), _>(*verdict.error.clone()?).context(id.object()).err();
    let errors: Vec<_> = findings.iter().filter_map(named).chain(pruned.clone().err()).collect();
    if errors.iter().any(Error::is_conflict) && before.conflicts < QUIET_CONFLICTS {
        memo.conflicts = before.conflicts + 1;
        return Ok(Next::after(AFTER_CONFLICT).with_memo(json!(memo)));
    }
    let status = status::next(work, &findings, &pruned, &Stamp::of(&work.metadata), applier.resync_period);
    report(applier, work, &status)?;
    Error::gather(errors).map(|()| Next::after(wait).with_memo(json!(memo)))
}

/// Fails with `error`. If a retry is unlikely to help, it first takes back what the status claims.
fn blocked<T>(applier: Applier, work: &Work, error: Error) -> Result<T> {
    let is_refused = matches!(error.code(), Some(400 | 403 | 422)) || error.is_from_policy();
    // A first report would make the Work pass for the one that has delivered an AppliedWork's objects.
    if error.from_host().is_none() || (is_refused && !work.status.conditions.is_empty()) {
        let status = status::blocked(work, &error, &Stamp::of(&work.metadata));
        if status != work.status {
            applier.write_status(&work.metadata, &status)?;
        }
    }
    Err(error)
}

/// Returns the warnings about what stays on purpose.
fn prune(applier: Applier, work: &Work, mut outcomes: Vec<Outcome>, inventory: &mut Inventory) -> Result<Vec<String>> {
    let is_listed = |id: &WorkId| outcomes.iter().any(|outcome| outcome.id.identity() == id.identity());
    deletion::complete_the_record(work, inventory, is_listed)?;
    inventory.record_outcomes(work.head(), &outcomes)?;
    // The record lists the applied objects first.
    outcomes.sort_by_key(|outcome| outcome.result.is_err());
    let ours = inventory.owner();
    withdrawal::prune_dropped(applier, work.head(), &outcomes, inventory, |mut dropped| {
        if intent::live_state(applier)? != MembershipState::Joined {
            return Ok(Vec::new());
        }
        let awaited = siblings::awaited(applier, &work.metadata, &ours, &dropped)?;
        dropped.retain(|id| !awaited.contains(id));
        Ok(dropped)
    })
}

fn report(applier: Applier, work: &Work, status: &WorkStatus) -> Result<()> {
    if !stage::say_the_same(status, &work.status) {
        applier.write_status(&work.metadata, status)?;
        if let Some(new) = warning(status).filter(|new| warning(&work.status) != Some(new)) {
            applier.works().warning(&work.metadata, "Kept", new);
        }
    }
    WORKS_PROCESSED.measure(&reasons(&status.conditions), 1.0);
    let mut counts = BTreeMap::<_, f64>::new();
    for entry in &status.manifest_conditions {
        let found = [entry.drift_details.is_some(), entry.diff_details.is_some()]
            .map(|is| if is { "Found" } else { "NotFound" });
        *counts.entry([&reasons(&entry.conditions)[..], &found].concat()).or_default() += 1.0;
    }
    for (labels, count) in counts {
        MANIFESTS_PROCESSED.measure(&labels, count);
    }
    Ok(())
}

fn warning(status: &WorkStatus) -> Option<&str> {
    messages::warning_in(&conditions::find(&status.conditions, APPLIED)?.message)
}

fn reasons(conditions: &[Condition]) -> [&str; 3] {
    [APPLIED, AVAILABLE, DIFF_REPORTED]
        .map(|name| conditions::find(conditions, name).map_or("Skipped", |it| &it.reason))
}

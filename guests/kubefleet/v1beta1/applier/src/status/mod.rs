//! A Work's status, from what was found about its manifests.

mod details;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_rules::messages;
use fleet_v1beta1::stage::{APPLIED, AVAILABLE, DIFF_REPORTED, MANIFEST_FAILED, WORK_NOT_TRACKABLE};
use fleet_v1beta1::work::{ManifestCondition, Work, WorkStatus};
use fleet_v1beta1::{MAX_OBJECT_BYTES, encoded_len};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Condition, Error, Result};

use crate::availability::Availability;
use crate::finding::{Finding, Reason};

const NOT_APPLIED: &str = "SomeManifestsAreNotApplied";
const NOT_COMPARED: &str = "SomeManifestsHaveNotReportedDiff";
const NOT_TRACKABLE: &str = "NotTrackable";
/// Failure messages get this much each, and share some more.
const MESSAGE_BYTES_EACH: usize = 100;
const MESSAGE_BYTES_SHARED: usize = 48 << 10;
const MAX_SUMMARY_BYTES: usize = 4 << 10;

/// Conditions that are written afresh, and keep the transition times of those before.
struct Conditions<'a> {
    before: &'a [Condition],
    stamp: Stamp,
    max_message_bytes: usize,
    all: Vec<Condition>,
}

impl Conditions<'_> {
    fn add(&mut self, name: &str, holds: bool, reason: &str, message: &str) {
        self.all.extend(conditions::find(self.before, name).cloned());
        self.stamp.set(
            &mut self.all,
            name,
            holds.into(),
            reason,
            &message[..message.floor_char_boundary(self.max_message_bytes)],
        );
    }
}

/// `pruned` has the warnings about what has stayed on purpose, or else the reason why something could not go. An
/// observation is renewed when it is `max_age` old.
pub fn next(
    work: &Work,
    findings: &[Finding],
    pruned: &Result<Vec<String>>,
    stamp: &Stamp,
    max_age: Duration,
) -> WorkStatus {
    let before = &work.status;
    let identified = before.manifest_conditions.iter().rev().filter(|entry| !entry.identifier.kind.is_empty());
    let by_object: BTreeMap<_, _> = identified.map(|entry| (entry.identifier.identity(), entry)).collect();
    let old = |finding: &Finding| {
        let exact = before.manifest_conditions.get(finding.id.ordinal).filter(|entry| entry.identifier == finding.id);
        exact.or(by_object.get(&finding.id.identity()).copied())
    };
    let failures =
        findings.iter().filter(|it| !it.verdict.reason.is_applied() && !it.verdict.reason.is_compared()).count();
    let max_message_bytes = MESSAGE_BYTES_EACH + MESSAGE_BYTES_SHARED / failures.max(1);
    let entry = |finding: &Finding| {
        let generation = finding.object.as_ref().and_then(|object| object["metadata"]["generation"].as_i64());
        let before = old(finding).map_or(&[][..], |old| &old.conditions);
        let mut conditions =
            Conditions { before, stamp: Stamp { generation, ..stamp.clone() }, max_message_bytes, all: Vec::new() };
        judge(finding, work.spec.apply_strategy.only_reports(), &mut conditions);
        let mirrors = work.spec.report_back_strategy.as_ref().is_some_and(|strategy| strategy.mirrors());
        ManifestCondition { conditions: conditions.all, ..details::observe(finding, mirrors, &stamp.now) }
    };
    let mut entries: Vec<_> = findings.iter().map(entry).collect();

    let mut conditions = Conditions {
        before: &before.conditions,
        stamp: stamp.clone(),
        max_message_bytes: MAX_SUMMARY_BYTES,
        all: Vec::new(),
    };
    summarise(&entries, work.spec.apply_strategy.only_reports(), pruned, &mut conditions);
    let room = MAX_OBJECT_BYTES
        .saturating_sub(encoded_len(&work.metadata) + encoded_len(&work.spec) + encoded_len(&conditions.all));
    if encoded_len(&entries) > room {
        entries.iter_mut().for_each(details::trim);
        conditions.add("StatusTrimmed", true, "Oversized", "Details are left out, or the Work would be too large");
    }
    if encoded_len(&entries) > room {
        let successes =
            entries.iter_mut().flat_map(|entry| &mut entry.conditions).filter(|it| Status::of(it) == Status::True);
        successes.for_each(|success| success.message.clear());
    }
    // This comes after the trimming, since the earlier entries may be trimmed too.
    for (entry, old) in entries.iter_mut().zip(findings.iter().map(old)) {
        old.into_iter().for_each(|old| details::keep_times(entry, old, max_age));
    }
    WorkStatus { conditions: conditions.all, manifest_conditions: entries }
}

/// For a Work whose AppliedWork cannot be written, so that none of its manifests is looked at.
pub fn blocked(work: &Work, cause: &Error, stamp: &Stamp) -> WorkStatus {
    let mut conditions = Conditions {
        before: &work.status.conditions,
        stamp: stamp.clone(),
        max_message_bytes: MAX_SUMMARY_BYTES,
        all: Vec::new(),
    };
    let (stage, reason) =
        if work.spec.apply_strategy.only_reports() { (DIFF_REPORTED, NOT_COMPARED) } else { (APPLIED, NOT_APPLIED) };
    conditions.add(stage, false, reason, &cause.to_string());
    WorkStatus { conditions: conditions.all, ..work.status.clone() }
}

fn judge(finding: &Finding, only_reports: bool, conditions: &mut Conditions) {
    let (reason, message) = (finding.verdict.reason, &finding.verdict.message);
    if only_reports {
        let reason = if reason.is_compared() { reason } else { Reason::FailedToReportDiff };
        return conditions.add(DIFF_REPORTED, reason.is_compared(), &format!("{reason:?}"), message);
    }
    conditions.add(APPLIED, reason.is_applied(), &format!("{reason:?}"), message);
    match &finding.availability {
        Some(Availability::Available) => conditions.add(AVAILABLE, true, AVAILABLE, "It is available"),
        Some(Availability::NotTrackable) => conditions.add(AVAILABLE, true, NOT_TRACKABLE, "Its kind cannot tell"),
        Some(Availability::NotYet(lacking)) => conditions.add(AVAILABLE, false, "ManifestNotAvailableYet", lacking),
        Some(Availability::Failed(cause)) => conditions.add(AVAILABLE, false, MANIFEST_FAILED, cause),
        None => {}
    }
}

fn summarise(
    entries: &[ManifestCondition],
    only_reports: bool,
    pruned: &Result<Vec<String>>,
    conditions: &mut Conditions,
) {
    let of_stage = |stage| entries.iter().filter_map(move |entry| conditions::find(&entry.conditions, stage));
    let count = |stage, done| {
        let passed = of_stage(stage).filter(|condition| Status::of(condition) == Status::True).count();
        (passed == entries.len(), format!("{passed} of {} manifests are {done}", entries.len()))
    };
    if only_reports {
        let (holds, message) = count(DIFF_REPORTED, "compared");
        let reason = if holds { "AllManifestsDiffReported" } else { NOT_COMPARED };
        return conditions.add(DIFF_REPORTED, holds, reason, &message);
    }
    let (holds, message) = match (count(APPLIED, "applied"), pruned) {
        ((holds, message), Ok(warnings)) => (holds, messages::with_warnings(&message, warnings)),
        ((_, message), Err(error)) => (false, format!("{message}, but {error}")),
    };
    conditions.add(APPLIED, holds, if holds { "AllManifestsApplied" } else { NOT_APPLIED }, &message);
    if holds {
        let (holds, message) = count(AVAILABLE, "available");
        let reason = match holds {
            false => "SomeManifestsAreNotAvailable",
            true if of_stage(AVAILABLE).any(|condition| condition.reason == NOT_TRACKABLE) => WORK_NOT_TRACKABLE,
            true => "AllManifestsAvailable",
        };
        conditions.add(AVAILABLE, holds, reason, &message);
    }
}

//! The controller that folds the members' reports into a placement's `Applied` condition.

use fleet_api::{
    APPLIED, ClusterResourcePlacement, FailedPlacement, HEARTBEAT, MemberCluster, MemberClusterStatus, NOT_ALL_APPLIED,
    UNIQUE, Work, WorkStatus,
};
use fleet_rules::membership::member_namespace;
use fleet_rules::messages;
use fleet_rules::pacing::Pace;
use serde::Deserialize;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{MetaExt, Metric, Next, ObjectMeta, Request, Result, View};

use crate::{SCHEDULED, api, set_plain, write_status};

pub const PENDING: &str = "ApplyPending";
pub const NOT_SCHEDULED: &str = "Not every target has the present selection; Scheduled has the cause";
pub const APPLIED_PLACEMENTS: Metric =
    Metric::counter("placement_apply_succeed_counter", "Times a placement became applied.", &["name"]);
pub const FAILED_PLACEMENTS: Metric =
    Metric::counter("placement_apply_failed_counter", "Times a placement began to fail.", &["name"]);
/// The CRD's limit on `failedPlacements`.
const MAX_FAILURES: usize = 1000;
/// With the selection beside them, the failures have to fit in one object.
const MAX_FAILURE_BYTES: usize = 768 << 10;
const PAUSE_MS_PER_MEMBER: i64 = 10;

#[derive(Deserialize)]
struct Reported {
    metadata: ObjectMeta,
    #[serde(default)]
    status: WorkStatus,
}

impl View for Reported {
    const FIELDS: &[&str] = &["/metadata/generation", "/status"];
}

/// A report without its manifest conditions, which make up most of it and matter only after a failure.
#[derive(Deserialize)]
struct Brief(Reported);

impl View for Brief {
    const FIELDS: &[&str] = &["/metadata/generation", "/status/conditions"];
}

fn report_of(member: &str, placement: &str) -> Result<Option<Reported>> {
    let works = api::<Work>(Some(&member_namespace(member)));
    let has_failed =
        |work: &Reported| conditions::status(&work.status.conditions, APPLIED).is_some_and(|it| it != Status::True);
    match works.get_view(placement)? {
        Some(Brief(work)) if has_failed(&work) => works.get_view(placement),
        brief => Ok(brief.map(|Brief(work)| work)),
    }
}

#[derive(Deserialize)]
struct MemberConditions {
    #[serde(default)]
    status: MemberClusterStatus,
}

impl View for MemberConditions {
    const FIELDS: &[&str] = &["/status/conditions"];
}

/// Why the member's report cannot be trusted, if it cannot.
fn liveness_problem(member: &str) -> Result<Option<String>> {
    let Some(MemberConditions { status }) = api::<MemberCluster>(None).get_view(member)? else { return Ok(None) };
    let problem = [HEARTBEAT, UNIQUE].iter().find_map(|name| conditions::find(&status.conditions, name));
    Ok(problem.map(|problem| problem.message.clone()))
}

#[derive(Default)]
struct Tally<'a> {
    is_unscheduled: bool,
    liveness_problems: Vec<String>,
    /// Warnings about objects that members have kept.
    warnings: Vec<String>,
    pending: Vec<&'a str>,
    failed: Vec<&'a str>,
    /// The first failed Work's message. It is shown if no single manifest has failed.
    first_summary: Option<String>,
    failures: Vec<FailedPlacement>,
    failure_bytes: usize,
}

impl<'a> Tally<'a> {
    fn add(&mut self, member: &'a str, work: Option<Reported>) {
        let outcome = work.as_ref().filter(|work| !work.metadata.is_deleting()).and_then(|work| {
            let applied = conditions::find(&work.status.conditions, APPLIED)?;
            (applied.observed_generation >= work.metadata.generation).then_some((Status::of(applied), &work.status))
        });
        match outcome {
            None => self.pending.push(member),
            Some((Status::True, status)) => {
                let applied = conditions::find(&status.conditions, APPLIED);
                let warning = applied.and_then(|applied| messages::warning_in(&applied.message));
                self.warnings.extend(warning.map(|warning| format!("on {member}, {warning}")));
            }
            Some((_, status)) => {
                self.failed.push(member);
                let summary = conditions::find(&status.conditions, APPLIED).map(|applied| applied.message.clone());
                self.first_summary = self.first_summary.take().or(summary);
                let failures = status.manifest_conditions.iter().filter_map(|manifest| {
                    let condition = conditions::find(&manifest.conditions, APPLIED)
                        .filter(|applied| Status::of(applied) != Status::True)?;
                    Some(FailedPlacement {
                        resource: manifest.identifier.object(),
                        cluster_name: member.into(),
                        condition: condition.clone(),
                    })
                });
                let fitting = failures.take(MAX_FAILURES - self.failures.len()).take_while(|failure| {
                    self.failure_bytes += serde_json::to_string(failure).map_or(0, |json| json.len());
                    self.failure_bytes <= MAX_FAILURE_BYTES
                });
                self.failures.extend(fitting);
            }
        }
    }

    fn outcome(&self) -> (Status, &'static str, String) {
        let liveness_problems = if self.liveness_problems.is_empty() {
            String::new()
        } else {
            format!(". {}", messages::some(&self.liveness_problems))
        };
        if !self.failed.is_empty() {
            let summary = || format!("Its Work says: {}", self.first_summary.as_deref().unwrap_or_default());
            let cause = self.failures.first().map_or_else(summary, |first| {
                format!("On {}, {}: {}", first.cluster_name, first.resource, first.condition.message)
            });
            let more = if self.failures.len() > 1 { " (status.failedPlacements has more)" } else { "" };
            let members = messages::some(&self.failed);
            (Status::False, "ApplyFailed", format!("Applying failed on {members}. {cause}{more}{liveness_problems}"))
        } else if self.is_unscheduled {
            (Status::Unknown, PENDING, format!("{NOT_SCHEDULED}{liveness_problems}"))
        } else if !self.pending.is_empty() {
            (Status::Unknown, PENDING, format!("{NOT_ALL_APPLIED}{liveness_problems}"))
        } else if !self.liveness_problems.is_empty() {
            (Status::Unknown, PENDING, messages::some(&self.liveness_problems))
        } else {
            let warnings = Vec::from_iter((!self.warnings.is_empty()).then(|| messages::some(&self.warnings)));
            (Status::True, "ApplySucceeded", messages::with_warnings("Every target has applied its Work", &warnings))
        }
    }
}

pub fn reconcile(request: Request<ClusterResourcePlacement>) -> Result<Next> {
    let Some(placement) = request.object else { return Ok(Next::wait()) };
    // Until this generation's Works are written, what the members say is about other content.
    let is_decided = conditions::find(&placement.status.conditions, SCHEDULED).is_some_and(|scheduled| {
        Status::of(scheduled) != Status::Unknown && scheduled.observed_generation == placement.metadata.generation
    });
    if !is_decided || placement.status.target_clusters.is_empty() || placement.metadata.is_deleting() {
        return Ok(Next::wait());
    }
    let pace = Pace::begin(PAUSE_MS_PER_MEMBER);
    if let Some(pause) = pace.pause(request.memo) {
        return Ok(pause);
    }
    let members = placement.status.target_clusters.len();
    gather(placement).map(|()| Next::wait().with_memo(pace.memo(members)))
}

fn gather(mut placement: ClusterResourcePlacement) -> Result<()> {
    let is_unscheduled = conditions::status(&placement.status.conditions, SCHEDULED) != Some(Status::True);
    let mut tally = Tally { is_unscheduled, ..Tally::default() };
    for member in &placement.status.target_clusters {
        let problem = liveness_problem(member)?;
        tally.add(member, report_of(member, placement.metadata.name())?);
        // A silent member is named as that, so that the message says whether any other is pending.
        tally.pending.pop_if(|last| last == member && problem.is_some());
        tally.liveness_problems.extend(problem);
    }
    let (applied, reason, message) = tally.outcome();
    let before = conditions::status(&placement.status.conditions, APPLIED);
    let mut status = placement.status.clone();
    status.failed_placements = tally.failures;
    let stamp = Stamp::of(&placement.metadata);
    match applied {
        Status::True => set_plain(&mut status.conditions, &stamp, APPLIED, reason, &message),
        _ => stamp.set(&mut status.conditions, APPLIED, applied, reason, &message),
    };
    write_status(&mut placement, status)?;

    let (placements, placement) = (api::<ClusterResourcePlacement>(None), &placement.metadata);
    match applied {
        _ if before == Some(applied) => {}
        Status::True => {
            placements.normal(placement, "ResourceApplied", &message);
            APPLIED_PLACEMENTS.measure(&[placement.name()], 1.0);
        }
        Status::False => {
            placements.warning(placement, "ResourceApplyFailed", &message);
            FAILED_PLACEMENTS.measure(&[placement.name()], 1.0);
        }
        Status::Unknown if before == Some(Status::False) => {}
        Status::Unknown => placements.warning(placement, "ResourceApplyPending", &message),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fleet_api::ManifestCondition;

    use super::*;

    fn work(generation: i64, applied: Status, failed_manifests: usize) -> Option<Reported> {
        let mut conditions = Vec::new();
        Stamp::at(0, 1).set(&mut conditions, APPLIED, applied, "Reported", "");
        let manifest = ManifestCondition { conditions: conditions.clone(), ..Default::default() };
        let status = WorkStatus { conditions, manifest_conditions: vec![manifest; failed_manifests] };
        Some(Reported { metadata: ObjectMeta { generation: Some(generation), ..Default::default() }, status })
    }

    fn tally<const N: usize>(works: [Option<Reported>; N]) -> (Status, usize) {
        let mut tally = Tally::default();
        for work in works {
            tally.add("member", work);
        }
        (tally.outcome().0, tally.failures.len())
    }

    #[test]
    fn a_report_on_an_earlier_generation_is_pending_and_failures_outrank_it() {
        assert_eq!(tally([work(1, Status::True, 0)]), (Status::True, 0));
        assert_eq!(tally([work(1, Status::True, 0), work(2, Status::True, 0)]), (Status::Unknown, 0));
        assert_eq!(tally([None, work(1, Status::False, 2)]), (Status::False, 2));
    }

    #[test]
    fn a_report_counts_for_nothing_from_a_silent_member_or_on_an_outdated_selection() {
        for mut tally in [
            Tally { is_unscheduled: true, ..Tally::default() },
            Tally { liveness_problems: vec!["silent".into()], ..Tally::default() },
        ] {
            tally.add("member", work(1, Status::True, 0));
            assert_eq!(tally.outcome().0, Status::Unknown);
            tally.add("other", work(1, Status::False, 1));
            assert_eq!(tally.outcome().0, Status::False);
        }
    }

    #[test]
    fn failures_are_capped_and_a_work_can_fail_with_none() {
        assert_eq!(tally([work(1, Status::False, 600), work(1, Status::False, 600)]), (Status::False, MAX_FAILURES));
        assert_eq!(tally([work(1, Status::False, 0)]), (Status::False, 0));
    }
}

use std::time::Duration;

use futures::FutureExt;
use serde_json::{Value, json};
use wasmfleet_clusters::Error;

use super::assessment::LONG_OUTAGE;
use super::*;

const OLD: Subject = Subject { id: "old", phase: Phase::Proven, is_restricted: false };
const NEW: Subject = Subject { id: "new", phase: Phase::Successor, is_restricted: false };

fn record(id: &str) -> Value {
    json!({"id": id, "digest": "", "since": "", "revision": {"source": {"builtin": id}}})
}

fn probation_of(status: Value, terms: Value) -> Arc<Probation> {
    let revisions = serde_json::from_value(status).unwrap();
    let terms = serde_json::from_value(terms).unwrap();
    Probation::of(&revisions, None, &terms, Vec::new()).unwrap()
}

fn successor(terms: Value) -> Arc<Probation> {
    probation_of(json!({"active": record("new"), "lastGood": record("old")}), terms)
}

fn evaluate(probation: &Probation, keys: &[&str], is_due: bool) -> Option<Assessment> {
    let keys = Keys { own: keys.iter().map(|name| Key::of_thing(name)).collect(), later: Vec::new() };
    probation.evaluate(&[], keys, |_, _| true, is_due, Instant::now())
}

#[test]
fn a_dry_run_stands_for_a_key_only_until_its_step_comes_and_its_failure_counts() {
    let (probation, key) = (successor(json!({})), Key::of_thing("a"));
    let as_later = || {
        probation.evaluate(&[], Keys { own: Vec::new(), later: vec![key.clone()] }, |_, _| true, false, Instant::now())
    };
    assert_eq!(as_later(), Some(Assessment::Incomplete));
    probation.record_dry_run(&key, DryRunResult::Unclear);
    assert!(!probation.has_passed_dry_run(&key));
    probation.record_dry_run(&key, DryRunResult::Passed);
    assert_eq!(as_later(), Some(Assessment::Clear { untried: None, is_final: true }));
    assert_eq!(evaluate(&probation, &["a"], true), Some(Assessment::Incomplete));
    probation.record_dry_run(&Key::of_thing("b"), DryRunResult::Failed("it panicked".into()));
    assert!(probation.rollback_decision().unwrap().message.ends_with("c b: in a dry run, it panicked"));
}

fn one_deletion(uncertainty: Option<&str>) -> ExtraDeletions {
    ExtraDeletions { count: 1, example: "Thing a".into(), uncertainty: uncertainty.map(Into::into) }
}

fn failing(kind: FailureKind) -> CallFacts {
    CallFacts { failure: Some((kind, "bad".into())), ..CallFacts::default() }
}

fn in_outage() -> CallFacts {
    CallFacts { met_outage: true, ..failing(FailureKind::Retried) }
}

/// What the last of these calls shows, on one key.
fn finding(calls: &[(&Subject, CallFacts)]) -> Finding {
    let mut record = TrackRecord::default();
    let mut failures = 0;
    let mut finding = Finding::Undecided;
    for (revision, call) in calls {
        (record, finding) = record.after(call, failures, revision);
        failures = if call.failure.is_some() { failures + 1 } else { 0 };
    }
    finding
}

/// Of a terminal failure of the new revision, after these calls.
fn comparison(before: &[(&Subject, CallFacts)]) -> Comparison {
    match finding(&[before, &[(&NEW, failing(FailureKind::Terminal))]].concat()) {
        Finding::NeedsComparison(comparison) => comparison,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_revision_passes_only_when_it_is_due_and_every_key_has_succeeded() {
    let probation = successor(json!({}));
    probation.record(&Key::of_thing("a"), Standing::Passed);
    assert_eq!(evaluate(&probation, &["a", "b"], true), Some(Assessment::Incomplete));
    probation.record(&Key::of_thing("b"), Standing::Passed);
    evaluate(&probation, &["a", "b"], false);
    assert!(probation.is_ongoing());

    probation.record_undecided(&Key::of_thing("b"), false);
    assert_eq!(evaluate(&probation, &["a", "b"], true), Some(Assessment::Incomplete));
    probation.record(&Key::of_thing("b"), Standing::Passed);
    evaluate(&probation, &["a", "b"], true);
    assert!(!probation.is_ongoing());

    probation.record_failed_review("late".into(), "bad");
    assert_eq!((probation.spend(&one_deletion(None)), probation.rollback_decision()), (Ok(()), None));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_timed_from_its_start_and_a_short_one_is_waited_out() {
    let probation = successor(json!({}));
    let fail_in_outage = || probation.record_blame(&Key::of_thing("b"), comparison(&[]), Blame::Outage, Instant::now());
    probation.record(&Key::of_thing("a"), Standing::Passed);
    fail_in_outage();
    tokio::time::advance(LONG_OUTAGE - Duration::from_secs(1)).await;
    fail_in_outage();
    evaluate(&probation, &["a", "b"], true);
    assert!(probation.is_ongoing());

    tokio::time::advance(Duration::from_secs(1)).await;
    let untried = Some("not tried: c b: bad".into());
    assert_eq!(evaluate(&probation, &["a", "b"], true), Some(Assessment::Clear { untried, is_final: true }));
    assert!(!probation.is_ongoing());
}

#[tokio::test(start_paused = true)]
async fn one_failing_key_too_many_fails_it_for_good_and_stops_its_writes() {
    let probation = successor(json!({"maxFailingKeys": 1}));
    let fail = |name| probation.record_blame(&Key::of_thing(name), comparison(&[]), Blame::NewRevision, Instant::now());
    let mut failure = Box::pin(probation.failure());
    fail("recovers");
    probation.record(&Key::of_thing("recovers"), Standing::Passed);
    fail("deleted");
    probation.forget(&Key::of_thing("deleted"));
    fail("a");
    fail("a");
    assert!(failure.as_mut().now_or_never().is_none() && probation.check_not_failed().is_ok());

    fail("b");
    let message = "it fails where the last good revision succeeds: c b: bad (and 1 more)";
    assert_eq!(failure.now_or_never(), Some(RollbackDecision::for_failures(message.into())));
    assert!(matches!(probation.check_not_failed(), Err(Error::Denied(_))));
    assert_eq!(evaluate(&probation, &[], true), None);
    assert!(probation.is_ongoing());
}

#[test]
fn a_probation_that_has_failed_still_knows_the_keys_from_before_the_swap() {
    let revisions = serde_json::from_value(json!({"active": record("new"), "lastGood": record("old")})).unwrap();
    let terms = serde_json::from_value(json!({})).unwrap();
    let probation = Probation::of(&revisions, None, &terms, vec![Key::of_thing("a")]).unwrap();
    assert!(probation.check_budget(&one_deletion(None)).is_err());
    assert_eq!(probation.earlier_keys(), [Key::of_thing("a")]);
}

#[test]
fn by_default_a_successor_may_make_no_extra_deletion_and_a_first_revision_any() {
    let second = successor(json!({}));
    let first = probation_of(json!({"active": record("new")}), json!({}));
    assert!(matches!(second.spend(&one_deletion(None)), Err(Error::Denied(_))));
    assert_eq!(second.rollback_decision().unwrap().reason, "deletions");
    assert!((0..1000).all(|_| first.spend(&one_deletion(None)).is_ok()));
}

#[test]
fn a_budget_counts_what_an_earlier_host_has_spent_and_may_be_raised() {
    let status = json!({"active": record("new"), "lastGood": record("old"), "deletionsOnProbation": 1});
    let probation = probation_of(status, json!({"maxDeletions": 2}));
    assert_eq!(probation.check_budget(&one_deletion(None)).and(probation.spend(&one_deletion(None))), Ok(()));
    probation.set_terms(ProbationSpec { max_deletions: Some(3), ..ProbationSpec::default() });
    assert_eq!((probation.spend(&one_deletion(None)), probation.deletions()), (Ok(()), Some(3)));
    assert!(probation.spend(&one_deletion(None)).unwrap_err().to_string().contains("its budget of 3 deletions"));
}

#[test]
fn a_deletion_that_cannot_be_compared_is_held_back_and_neither_fails_nor_passes_the_revision() {
    let probation = successor(json!({}));
    assert!(matches!(probation.spend(&one_deletion(Some("an outage"))), Err(Error::NotSynced(_))));
    assert_eq!((probation.rollback_decision(), probation.deletions()), (None, Some(0)));
    let swallowed = CallFacts { held_deletion: Some("held".into()), ..CallFacts::default() };
    assert_eq!(finding(&[(&NEW, swallowed)]), Finding::Known(Standing::Failing("held".into())));
}

#[test]
fn a_failure_that_is_retried_counts_once_it_has_repeated_and_an_outage_ends_the_row() {
    let retried = |times| vec![(&NEW, failing(FailureKind::Retried)); times];
    assert_eq!(finding(&retried(3)), Finding::Undecided);
    assert!(matches!(finding(&retried(4)), Finding::NeedsComparison(_)));
    assert_eq!(finding(&[retried(3), vec![(&NEW, in_outage())], retried(3)].concat()), Finding::Undecided);
    assert!(matches!(finding(&[(&NEW, failing(FailureKind::Trapped))]), Finding::NeedsComparison(_)));
}

#[test]
fn only_a_failure_of_a_proven_revision_with_its_whole_grant_excuses_the_next() {
    let terminal = || failing(FailureKind::Terminal);
    let after = |earlier: &Subject, call| finding(&[(earlier, call), (&NEW, terminal())]);
    assert_eq!(after(&OLD, terminal()), Finding::Known(Standing::Excused("bad".into())));
    for (earlier, call) in [
        (Subject { id: "unproven", ..NEW }, terminal()),
        (Subject { is_restricted: true, ..OLD }, terminal()),
        (OLD, CallFacts { met_outage: true, ..terminal() }),
    ] {
        assert!(matches!(after(&earlier, call), Finding::NeedsComparison(_)));
    }
}

#[test]
fn the_blame_follows_from_how_the_last_good_revision_fares_on_the_same_key() {
    let fine = CallFacts::default();
    let retried = failing(FailureKind::Retried);
    let trapped = failing(FailureKind::Trapped);
    let denied_in_outage = CallFacts { met_denial: true, ..in_outage() };
    for (failed, last_good, blame) in [
        (&trapped, &fine, Some(Blame::NewRevision)),
        (&retried, &fine, None),
        (&in_outage(), &fine, Some(Blame::Unclear)),
        (&trapped, &retried, Some(Blame::Object)),
        (&in_outage(), &in_outage(), Some(Blame::Outage)),
        (&denied_in_outage, &in_outage(), Some(Blame::Unclear)),
        (&CallFacts { met_outage: true, ..trapped.clone() }, &in_outage(), Some(Blame::Unclear)),
        (&retried, &in_outage(), Some(Blame::Unclear)),
    ] {
        assert_eq!(comparison(&[]).with_last_good(failed, last_good), blame);
    }
    let alone = [in_outage(), denied_in_outage, retried].map(|failed| comparison(&[]).without_last_good(&failed));
    assert_eq!(alone, [Blame::Outage, Blame::Unclear, Blame::Unclear]);
}

#[test]
fn a_failure_that_has_gone_by_the_dry_run_counts_only_if_the_revisions_own_new_write_was_refused() {
    let fine = CallFacts::default();
    let failed = failing(FailureKind::Retried);
    let untested = comparison(&[(&OLD, fine.clone())]);
    let tested = comparison(&[(&NEW, fine.clone())]);
    let refused = CallFacts { met_refusal: true, ..failed.clone() };
    assert_eq!(untested.with_rerun(&failed, Some(&failed), false), Blame::NewRevision);
    assert_eq!(untested.with_rerun(&failed, Some(&fine), true), Blame::Unclear);
    assert_eq!(untested.with_rerun(&refused, Some(&fine), true), Blame::NewRevision);
    assert_eq!(untested.with_rerun(&refused, Some(&fine), false), Blame::Unclear);
    assert_eq!(tested.with_rerun(&refused, Some(&fine), true), Blame::Unclear);
}

#[test]
fn an_object_that_both_revisions_fail_on_is_excused_unless_it_has_succeeded_before() {
    let standing = |before: &[(&Subject, CallFacts)]| comparison(before).standing(Blame::Object, Instant::now());
    assert_eq!(standing(&[]), Standing::Excused("bad".into()));
    assert_eq!(standing(&[(&OLD, CallFacts::default())]), Standing::Failing("bad".into()));
}

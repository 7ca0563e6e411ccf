//! The controller that keeps a placement's Works in step with the hub, and owns its `Scheduled` condition.

use std::collections::BTreeSet;
use std::time::Duration;

use fleet_api::{APPLIED, ClusterResourcePlacement, HELD_WORDS, MemberCluster, PlacementStatus, ResourceId};
use fleet_rules::hub::authorship::Authors;
use fleet_rules::hub::bindings;
use fleet_rules::hub::departures::Departures;
use fleet_rules::hub::exclusions::Exclusions;
use fleet_rules::hub::policies::{Policies, is_denial};
use fleet_rules::hub::selecting::{Query, Rules, Selecting};
use fleet_rules::hub::selection::Selection;
use fleet_rules::messages;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Cluster, Error, MetaExt, Next, Request, Result, log};

use crate::config::Config;
use crate::draft::Drafter;
use crate::works::{self, Delivery};
use crate::{PLACEMENTS, SCHEDULED, api, clusters, gather, set_plain, write_status};

/// Only the resync restores a status that someone has wiped.
const RESYNC: Duration = Duration::from_secs(300);
/// The polling period when a selected kind cannot be watched.
const POLL: Duration = Duration::from_secs(10);
const FAILED: &str = "ScheduleFailed";
/// The name becomes a label value on the Works.
const MAX_NAME_LEN: usize = 63;

pub fn reconcile(config: &Config, request: Request<ClusterResourcePlacement>) -> Result<Next> {
    // The garbage collector removes its Works, and must not find them made again.
    let Some(mut placement) = request.object.filter(|placement| !placement.metadata.is_deleting()) else {
        return Ok(Next::wait());
    };
    if request.memo.is_none() {
        warn_of_wider_selection(&config.exclusions);
    }
    let (stamp, authors) = (Stamp::of(&placement.metadata), Authors::from_memo(request.memo));
    let outcome = match deliver(config, &mut placement, &authors, &stamp) {
        Ok(outcome) => outcome,
        Err(error) if error.is_conflict() => return Err(error),
        Err(error) => {
            let mut status = placement.status.clone();
            mark_failed(&mut status, &error.to_string(), &stamp);
            write_status(&mut placement, status)?;
            Err(error)
        }
    };
    let wait = match outcome {
        Ok(wait) => wait,
        // What the settings or a policy forbid is no failure, or a stricter one would be rolled back for doing its job.
        Err(error) if error.is_terminal() => RESYNC,
        Err(error) if is_denial(&error) => config.max_backoff.0,
        Err(error) => return Err(error),
    };
    Ok(Next::after(wait).with_memo(authors.to_memo()))
}

fn warn_of_wider_selection(exclusions: &Exclusions) {
    let is_configured = !exclusions.skipped_apis.is_empty() || !exclusions.allowed_apis.is_empty();
    if is_configured && let Ok(discovery) = Cluster::Local.discover() {
        for kind in exclusions.placed_unlike_kubefleet(&discovery.resources) {
            log::warn(format!(
                "the core kind {kind} is placed, though KubeFleet skips it under these settings; to skip it, name v1/{kind}"
            ));
        }
    }
}

/// The inner result is already reported in the placement's status. On success it is the time until the next reconcile.
fn deliver(
    config: &Config,
    placement: &mut ClusterResourcePlacement,
    authors: &Authors,
    stamp: &Stamp,
) -> Result<Result<Duration>> {
    if placement.metadata.name().len() > MAX_NAME_LEN {
        return Err(Error::new(format!("a placement's name may have {MAX_NAME_LEN} characters at most")).terminal());
    }
    works::sync_release(placement)?;
    let as_read = placement.clone();
    let selecting = Selecting::new(query(&config.exclusions, &as_read), authors);
    let spec = serde_json::to_value(&as_read.spec)?;
    let policies =
        Policies::of(&as_read.metadata, spec, &as_read.status.target_clusters, &config.required_policies, &[])?;
    let members = api::<MemberCluster>(None).list_view("")?;
    let chosen = clusters::choose(&as_read.spec.policy, &policies, &members)?;
    let selection = if chosen.is_empty() { Selection::default() } else { selecting.select()? };
    let ids = selection.ids();
    let terms = [clusters::terms(&as_read.spec.policy, &members)?, selection.terms.clone()].concat();

    // Recorded before any Work is written, so that no crash can leave one that nothing knows of.
    let recipients = if ids.is_empty() { Vec::new() } else { clusters::names(&chosen) };
    let ahead = widened(&as_read.status, &recipients, &ids, stamp);
    if ahead.selected_resources != as_read.status.selected_resources {
        fleet_api::size::check(selection.placed().map(|(_, manifest)| manifest))?;
    }
    write_status(placement, ahead)?;
    let drafter = Drafter {
        placement: &as_read,
        selecting: &selecting,
        selection: &selection,
        policies: &policies,
        terms: &terms,
        departures: Departures::new(PLACEMENTS, &as_read.metadata, &selecting, &selection),
    };
    let mut delivery = works::deliver(&drafter, &chosen)?;
    let placements = api::<ClusterResourcePlacement>(None);
    for (what, members) in &delivery.removals {
        placements.normal(&as_read.metadata, "Removed", &format!("Removed from {}: {what}", messages::some(members)));
    }

    // Conflicts resolve on retry and denials are intentional, so neither may hide an error that needs a user.
    delivery.errors.sort_by_key(|error| (error.is_conflict(), is_denial(error) || error.is_terminal()));
    let has_conflict = delivery.errors.iter().find(|error| error.is_conflict()).cloned();
    let failure = Error::gather(std::mem::take(&mut delivery.errors)).err();
    if let Some(conflict) = failure.as_ref().filter(|error| error.is_conflict()) {
        return Err(conflict.clone());
    }

    let mut notices = Vec::new();
    let unmatched = terms.iter().filter_map(|term| term.mismatch.clone());
    notices.extend(
        unmatched.chain(clusters::not_joined_warnings(&as_read.spec.policy, &members)).map(|text| ("Unmatched", text)),
    );
    notices.extend(
        bindings::warning(&selection, &config.exclusions, &[PLACEMENTS]).map(|text| ("BindingLeftBehind", text)),
    );
    if !delivery.under_earlier_rules.is_empty() {
        let objects = messages::some(&delivery.under_earlier_rules);
        notices
            .push(("EarlierRules", format!("an earlier release's rules apply to these until they change: {objects}")));
    }
    if !delivery.frozen.is_empty() {
        let objects = messages::some(&delivery.frozen);
        notices.push(("ChildFrozen", format!("these are no longer updated, as their owner is placed: {objects}")));
    }
    notices.extend(selection.warnings.iter().map(|text| ("NotLookedAt", text.clone())));

    let mut status = placement.status.clone();
    status.selected_resources = still_listed(&as_read.status, &selection, &delivery);
    status.target_clusters = delivery.targets.clone();
    let warnings: Vec<_> = notices.iter().map(|(_, text)| text.clone()).collect();
    let mut is_newly_scheduled = false;
    if failure.is_some() || !delivery.mistakes.is_empty() {
        let causes: Vec<_> =
            hold_message(&delivery).into_iter().chain(failure.as_ref().map(Error::to_string)).collect();
        let others: Vec<_> = warnings.into_iter().filter(|text| !delivery.mistakes.contains(text)).collect();
        mark_failed(&mut status, &messages::with_warnings(&causes.join(". "), &others), stamp);
    } else if delivery.targets.is_empty() {
        let cause = if chosen.is_empty() && policies.narrow_clusters {
            "no member that has joined matches both the placement and the policies at fleet/clusters"
        } else if chosen.is_empty() {
            "no member that has joined matches the policy"
        } else {
            "no object matches the selectors"
        };
        mark_empty(&mut status, &messages::with_warnings(cause, &warnings), stamp);
    } else {
        let message = messages::with_warnings("Every target has its Work", &warnings);
        is_newly_scheduled = set_plain(&mut status.conditions, stamp, SCHEDULED, "ScheduleSucceeded", &message);
    }
    write_status(placement, status)?;

    if is_newly_scheduled {
        placements.normal(&as_read.metadata, "ResourceScheduled", "Every target has its Work");
    }
    let said_before =
        conditions::find(&as_read.status.conditions, SCHEDULED).map_or("", |scheduled| &scheduled.message);
    for (reason, text) in notices.iter().filter(|(_, text)| !said_before.contains(text)) {
        log::info(text);
        placements.warning(&as_read.metadata, reason, text);
    }
    Ok(match (failure, has_conflict) {
        (Some(hold), Some(conflict)) if is_denial(&hold) || hold.is_terminal() => Err(conflict),
        (Some(failure), _) => Err(failure),
        (None, _) => Ok(if selection.needs_polling { POLL } else { RESYNC }),
    })
}

fn query<'a>(exclusions: &'a Exclusions, placement: &'a ClusterResourcePlacement) -> Query<'a> {
    let listed = &placement.status.selected_resources;
    Query {
        rules: Rules::V1alpha1,
        exclusions,
        selectors: &placement.spec.resource_selectors,
        namespace: None,
        listed,
        // With no target left, the status lists nothing. A member that comes back still holds what was placed, and an
        // agent other than ours would prune whatever its new Work lacks.
        has_lost_its_record: listed.is_empty() && conditions::find(&placement.status.conditions, APPLIED).is_some(),
    }
}

fn hold_message(delivery: &Delivery) -> Option<String> {
    (!delivery.mistakes.is_empty()).then(|| {
        format!(
            "{}, {HELD_WORDS} {} and not removed: {}. Correct that, or take it out of the placement to remove them",
            delivery.mistakes.iter().map(String::as_str).collect::<Vec<_>>().join(", and "),
            messages::some(&delivery.held_members),
            messages::some(&delivery.held),
        )
    })
}

/// The selection, and whatever was listed before and is only waiting to leave.
fn still_listed(before: &PlacementStatus, selection: &Selection, delivery: &Delivery) -> Vec<ResourceId> {
    let is_waiting = |id: &&ResourceId| delivery.held.contains(id) || delivery.unconfirmed.contains(id);
    let waiting = before.selected_resources.iter().filter(is_waiting).filter(|id| !selection.places(id));
    selection.ids().into_iter().chain(waiting.cloned()).collect()
}

/// The status with these targets and objects added. It is the same if they add nothing.
fn widened(before: &PlacementStatus, targets: &[String], ids: &[ResourceId], stamp: &Stamp) -> PlacementStatus {
    fn add<T: Ord + Clone>(known: &[T], more: &[T]) -> Vec<T> {
        let seen: BTreeSet<_> = known.iter().collect();
        known.iter().chain(more.iter().filter(|item| !seen.contains(item))).cloned().collect()
    }
    let (target_clusters, selected_resources) =
        (add(&before.target_clusters, targets), add(&before.selected_resources, ids));
    let mut status = PlacementStatus { target_clusters, selected_resources, ..before.clone() };
    if status != *before {
        stamp.set(&mut status.conditions, SCHEDULED, Status::Unknown, "Scheduling", "The Works are being written");
    }
    status
}

/// Also resets `Applied`, because some member lacks the current selection, whatever it has reported.
fn mark_failed(status: &mut PlacementStatus, cause: &str, stamp: &Stamp) {
    stamp.set(&mut status.conditions, SCHEDULED, Status::False, FAILED, cause);
    if conditions::status(&status.conditions, APPLIED) == Some(Status::True) {
        stamp.set(&mut status.conditions, APPLIED, Status::Unknown, gather::PENDING, gather::NOT_SCHEDULED);
    }
}

fn mark_empty(status: &mut PlacementStatus, cause: &str, stamp: &Stamp) {
    status.failed_placements.clear();
    stamp.set(&mut status.conditions, SCHEDULED, Status::False, FAILED, cause);
    if conditions::find(&status.conditions, APPLIED).is_some() {
        stamp.set(&mut status.conditions, APPLIED, Status::Unknown, gather::PENDING, "Nothing is placed");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_is_written_ahead_of_the_works_only_when_something_is_added() {
        let before = PlacementStatus { target_clusters: vec!["a".into(), "b".into()], ..Default::default() };
        assert_eq!(widened(&before, &["b".into()], &[], &Stamp::at(0, 1)), before);
        let status = widened(&before, &["c".into()], &[], &Stamp::at(0, 1));
        assert_eq!(status.target_clusters, ["a", "b", "c"]);
        assert_eq!(conditions::status(&status.conditions, SCHEDULED), Some(Status::Unknown));
    }

    #[test]
    fn an_empty_selection_takes_back_an_earlier_success_and_invents_no_condition() {
        let (stamp, mut status) = (Stamp::at(0, 1), PlacementStatus::default());
        mark_empty(&mut status, "", &stamp);
        assert_eq!(conditions::status(&status.conditions, APPLIED), None);
        stamp.set(&mut status.conditions, APPLIED, Status::True, "ApplySucceeded", "");
        mark_empty(&mut status, "", &stamp);
        assert_eq!(conditions::status(&status.conditions, APPLIED), Some(Status::Unknown));
    }
}

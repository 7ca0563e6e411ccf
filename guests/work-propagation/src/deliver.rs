//! The controller that keeps a placement's Works in step with the hub, and owns its `Scheduled` condition.

use std::collections::BTreeSet;
use std::time::Duration;

use fleet_api::{APPLIED, ClusterResourcePlacement, MemberCluster, PlacementStatus, ResourceId};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Cluster, Error, MetaExt, Next, Request, Result, log};

use crate::config::Config;
use crate::exclusions::Exclusions;
use crate::policies::Policies;
use crate::selection::{Selecting, Selection};
use crate::works::Works;
use crate::{SCHEDULED, api, clusters, gather, set_plain, write_status};

/// Nothing else mends a status that someone has wiped.
const RESYNC: Duration = Duration::from_secs(300);
const FAILED: &str = "ScheduleFailed";
/// The name becomes a label value on the Works.
const LONGEST_NAME: usize = 63;

pub fn reconcile(config: &Config, request: Request<ClusterResourcePlacement>) -> Result<Next> {
    let exclusions = &config.exclusions;
    // The garbage collector removes its Works, and must not find them made again.
    let Some(mut placement) = request.object.filter(|placement| !placement.metadata.is_deleting()) else {
        return Ok(Next::wait());
    };
    if request.memo.is_none() {
        warn_of_wider_selection(exclusions);
    }
    let stamp = Stamp::of(&placement.metadata);
    match deliver(config, &mut placement, &stamp) {
        Ok(()) => Ok(Next::after(RESYNC).with_memo("has run".into())),
        Err(error) if error.is_conflict() => Err(error),
        Err(error) => {
            let mut status = placement.status.clone();
            stamp.set(&mut status.conditions, SCHEDULED, Status::False, FAILED, &error.to_string());
            write_status(&mut placement, status)?;
            // What the settings forbid is no failure, or a stricter config would be rolled back for doing its job.
            if error.is_terminal() { Ok(Next::after(RESYNC).with_memo("has run".into())) } else { Err(error) }
        }
    }
}

fn warn_of_wider_selection(exclusions: &Exclusions) {
    let is_configured = !exclusions.skipped_apis.is_empty() || !exclusions.allowed_apis.is_empty();
    if let Some(discovery) = is_configured.then(|| Cluster::Local.discover().ok()).flatten() {
        for kind in exclusions.placed_unlike_kubefleet(&discovery.resources) {
            log::warn(format!(
                "the core kind {kind} is placed, though KubeFleet skips it under these settings; to skip it, name v1/{kind}"
            ));
        }
    }
}

fn deliver(config: &Config, placement: &mut ClusterResourcePlacement, stamp: &Stamp) -> Result<()> {
    if placement.metadata.name().len() > LONGEST_NAME {
        return Err(Error::new(format!("a placement's name may have {LONGEST_NAME} characters at most")).terminal());
    }
    let as_read = placement.clone();
    let selecting = Selecting::new(&config.exclusions, &as_read);
    let (policies, members) =
        (Policies::of(&as_read, &config.required_policies)?, api::<MemberCluster>(None).list_view("")?);
    let chosen = policies.choose(&members)?;
    let selection = if chosen.is_empty() { Selection::default() } else { selecting.select()? };
    let recipients = if selection.ids.is_empty() { &[][..] } else { &chosen };
    let targets = clusters::names(recipients);

    // Recorded before any Work is written, so that no crash can leave one that nothing knows of.
    let ahead = widened(&as_read.status, &targets, &selection.ids, stamp);
    if ahead.selected_resources != as_read.status.selected_resources {
        fleet_api::size::check(&selection.manifests)?;
    }
    write_status(placement, ahead)?;
    Works { placement, selecting: &selecting, selection: &selection, policies: &policies, chosen: &chosen }
        .deliver(recipients)?;

    let mut status =
        PlacementStatus { target_clusters: targets, selected_resources: selection.ids, ..placement.status.clone() };
    if recipients.is_empty() {
        mark_empty(
            &mut status,
            if chosen.is_empty() && policies.narrow_clusters {
                "no member that has joined matches both the placement and the policies at fleet/clusters"
            } else if chosen.is_empty() {
                "no member that has joined matches the policy"
            } else {
                "no object matches the selectors"
            },
            stamp,
        );
        return write_status(placement, status);
    }
    let newly_scheduled = set_plain(
        &mut status.conditions,
        stamp,
        SCHEDULED,
        Status::True,
        "ScheduleSucceeded",
        "Every target has its Work",
    );
    write_status(placement, status)?;
    if newly_scheduled {
        api::<ClusterResourcePlacement>(None).normal(
            &placement.metadata,
            "ResourceScheduled",
            "Every target has its Work",
        );
    }
    Ok(())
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

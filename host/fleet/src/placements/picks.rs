//! Why each member was or was not picked.
//!
//! The scheduler records its reasons for only some of the members that it passes over, and only when its choice
//! changes. So its filters are run again here, on the members as they are now.

use std::collections::BTreeMap;

use fleet_rules::membership::{AgentStatus, MEMBER_AGENT};
use fleet_v1beta1::binding::{Decision, Score};
use fleet_v1beta1::eligibility::{self, ineligibility, lacks_namespace};
use fleet_v1beta1::filters::Filters;
use fleet_v1beta1::member::MemberCluster;
use fleet_v1beta1::policy::{PlacementType, Policy};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use wasmfleet_sdk::conditions::Status;
use wasmfleet_sdk::{MetaExt, Selector, Time};

use super::{Choice, Placement};
use crate::{Fleet, State};

const UNEXPLAINED: &str =
    "fits. The hub has not picked it yet, or a policy at fleet/clusters, if there is one, leaves it out";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pick {
    pub member: String,
    pub is_picked: bool,
    /// A sentence that starts with the member's name.
    pub reason: String,
}

/// `decisions` are those of the latest policy snapshot.
pub fn explain(placement: &Placement, fleet: &Fleet, decisions: &[Decision], are_members_hidden: bool) -> Vec<Pick> {
    let Fleet { members, now, .. } = fleet;
    let decisions: BTreeMap<_, _> = decisions.iter().map(|it| (it.cluster_name.as_str(), it)).collect();
    let named = match &placement.choice {
        Choice::V1beta1(policy) => &policy.cluster_names,
        Choice::V1alpha1(policy) => &policy.cluster_names,
    };
    let is_picked = |name: &str| placement.cells.get(name).is_some_and(|cell| !cell.is_leftover);
    let recorded = |name: &str| {
        decisions
            .get(name)
            .map_or_else(|| format!("{name} cannot be read, so the reason is unknown"), |it| it.reason.clone())
    };
    let mut picks = Vec::new();
    for member in members {
        let (name, decision) = (&member.name, decisions.get(member.name.as_str()).copied());
        let record = member.records.get(&placement.id.api).map(|record| &record.cluster);
        let reason = match (&placement.choice, record) {
            _ if is_picked(name) && named.contains(name) => format!("{name} is named in clusterNames"),
            (Choice::V1beta1(policy), _) if is_picked(name) => picked(policy, name, decision),
            (Choice::V1alpha1(policy), _) if is_picked(name) => match policy.affinity.cluster_affinity {
                Some(_) => format!("{name} matches a term of the affinity"),
                None => format!("{name} has joined, and the policy takes every member"),
            },
            (_, None) if are_members_hidden => recorded(name),
            (_, None) => format!("{name} has no MemberCluster of {}", placement.id.api.name()),
            _ if !named.is_empty() && !named.contains(name) => format!("{name} is not named in clusterNames"),
            _ if placement.cells.is_empty() && placement.state == State::Failed => {
                format!("{name} gets nothing while the placement has failed")
            }
            (Choice::V1beta1(policy), Some(record)) => passed_over(placement, policy, record, decision, *now),
            (Choice::V1alpha1(policy), Some(record)) => passed_over_by_v1alpha1(policy, record),
        };
        picks.push(Pick { member: name.clone(), is_picked: is_picked(name), reason });
    }
    for name in named {
        if !picks.iter().any(|pick| pick.member == *name) {
            let reason = if are_members_hidden {
                recorded(name)
            } else {
                format!("{name} is named in clusterNames, and is not a member")
            };
            picks.push(Pick { member: name.clone(), is_picked: false, reason });
        }
    }
    picks.sort_by_key(|pick| !pick.is_picked);
    picks
}

fn picked(policy: &Policy, name: &str, decision: Option<&Decision>) -> String {
    if policy.placement_type == PlacementType::PickN {
        let score = decision.and_then(|decision| decision.cluster_score).filter(|score| *score != Score::default());
        let scores =
            score.map(|it| format!(", with the spread score {} and the affinity score {}", it.spread, it.affinity));
        format!("{name} was among the best {}{}", policy.count().unwrap_or_default(), scores.unwrap_or_default())
    } else if policy.required().is_empty() {
        format!("{name} was eligible, and the policy takes every such member")
    } else {
        format!("{name} matched a required term")
    }
}

fn passed_over(
    placement: &Placement,
    policy: &Policy,
    cluster: &MemberCluster,
    decision: Option<&Decision>,
    now: Timestamp,
) -> String {
    let name = cluster.metadata.name();
    let member = eligibility::Member {
        cluster: cluster.clone(),
        ineligibility: ineligibility(cluster, &Time(now)),
        lacks_namespace: placement.id.name.split_once('/').is_some_and(|(own, _)| lacks_namespace(cluster, own)),
    };
    let refusal = match Filters::new(policy) {
        Err(error) => Some(format!("{name} cannot be judged, since the policy is invalid: {error}")),
        Ok(_) if policy.placement_type == PlacementType::PickFixed => {
            member.ineligibility.map(|cause| format!("{name} {cause}"))
        }
        Ok(filters) => filters.refusal(&member, false),
    };
    // Only the scheduler knows of scores and policies. Any other reason that it has recorded may be out of date.
    let is_its_own = |reason: &&String| ["outscored", "unevenly", "by a policy"].iter().any(|it| reason.contains(it));
    let recorded = decision.filter(|decision| !decision.selected).map(|decision| &decision.reason).filter(is_its_own);
    let is_full = policy.placement_type == PlacementType::PickN
        && placement.cells.values().filter(|cell| !cell.is_leftover).count() >= policy.count().unwrap_or_default();
    refusal.or(recorded.cloned()).unwrap_or_else(|| {
        if is_full {
            format!("{name} fits, but the placement has all the members that it wants")
        } else {
            format!("{name} {UNEXPLAINED}")
        }
    })
}

fn passed_over_by_v1alpha1(policy: &fleet_api::Policy, member: &MemberCluster) -> String {
    let name = member.metadata.name();
    let joined = AgentStatus::joined(&member.status.agent_status, MEMBER_AGENT);
    let affinity = policy.affinity.cluster_affinity.as_ref().filter(|_| policy.cluster_names.is_empty());
    let matches = |term: &fleet_api::ClusterSelectorTerm| {
        Selector::new(&term.label_selector).is_ok_and(|labels| labels.matches(member.metadata.labels()))
    };
    if affinity.is_some_and(|affinity| !affinity.cluster_selector_terms.iter().any(matches)) {
        format!("{name} matches no term of the affinity")
    } else if member.metadata.is_deleting() || !matches!(joined, Some(Status::True | Status::Unknown)) {
        format!("{name} has not joined")
    } else {
        format!("{name} {UNEXPLAINED}")
    }
}

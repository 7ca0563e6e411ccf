//! Which members a placement goes to.

use fleet_api::{MemberReport, Policy};
use fleet_rules::hub::mistakes::Term;
use fleet_rules::hub::policies::Policies;
use fleet_rules::membership::{AgentStatus, MEMBER_AGENT};
use serde::Deserialize;
use serde_json::json;
use wasmfleet_sdk::conditions::Status;
use wasmfleet_sdk::{Context, MetaExt, ObjectMeta, Result, Selector, View};

/// A MemberCluster without its heartbeats, which must not trigger a reconcile.
#[derive(Deserialize)]
pub struct Member {
    pub metadata: ObjectMeta,
    #[serde(default)]
    status: MemberReport,
}

impl View for Member {
    const FIELDS: &[&str] = &["/metadata/labels", "/status/agentStatus/*/type", "/status/agentStatus/*/conditions"];
}

impl Member {
    pub fn is_eligible(&self) -> bool {
        let joined = AgentStatus::joined(&self.status.agent_status, MEMBER_AGENT);
        !self.metadata.is_deleting() && matches!(joined, Some(Status::True | Status::Unknown))
    }
}

/// `members` must be sorted by name, as lists are.
pub fn targets<'a>(policy: &Policy, members: &'a [Member]) -> Result<Vec<&'a Member>> {
    let mut eligible: Vec<_> = members.iter().filter(|member| member.is_eligible()).collect();
    if !policy.cluster_names.is_empty() {
        let position = |member: &&Member| policy.cluster_names.iter().position(|name| name == member.metadata.name());
        eligible.retain(|member| position(member).is_some());
        eligible.sort_by_key(position);
    } else if let Some(affinity) = &policy.affinity.cluster_affinity {
        let terms = affinity.cluster_selector_terms.iter().map(|term| Selector::new(&term.label_selector));
        let terms = terms.collect::<Result<Vec<_>>>().context("clusterSelectorTerms")?;
        eligible.retain(|member| terms.iter().any(|term| term.matches(member.metadata.labels())));
    }
    Ok(eligible)
}

/// The members that the placement selects and the policies leave, in the placement's order.
pub fn choose<'a>(policy: &Policy, policies: &Policies, members: &'a [Member]) -> Result<Vec<&'a Member>> {
    let mut chosen = targets(policy, members)?;
    policies.narrow(&mut chosen, |member| &member.metadata)?;
    Ok(chosen)
}

/// The names in the policy, or else its affinity's terms. A member that has not joined still matches.
pub fn terms(policy: &Policy, members: &[Member]) -> Result<Vec<Term>> {
    let by_name = |name: &String| {
        let is_known = members.iter().any(|member| member.metadata.name() == name);
        Term::new(&json!(name), (!is_known).then(|| format!("{name} in clusterNames matches no member")))
    };
    let mut terms: Vec<_> = policy.cluster_names.iter().map(by_name).collect();
    if terms.is_empty()
        && let Some(affinity) = &policy.affinity.cluster_affinity
    {
        for (index, term) in affinity.cluster_selector_terms.iter().enumerate() {
            let labels = Selector::new(&term.label_selector)?;
            let is_met = members.iter().any(|member| labels.matches(member.metadata.labels()));
            let mismatch = (!is_met).then(|| format!("clusterSelectorTerms[{index}] ({labels}) matches no member"));
            terms.push(Term::new(&json!(term), mismatch));
        }
    }
    Ok(terms)
}

/// A clause for each member that is named, and that gets nothing because it has not joined.
pub fn not_joined_warnings<'a>(policy: &'a Policy, members: &'a [Member]) -> impl Iterator<Item = String> + 'a {
    let is_named = |member: &&Member| policy.cluster_names.iter().any(|name| name == member.metadata.name());
    let absent = members.iter().filter(is_named).filter(|member| !member.is_eligible());
    absent.map(|member| format!("{} in clusterNames has not joined", member.metadata.name()))
}

pub fn names(members: &[&Member]) -> Vec<String> {
    members.iter().map(|member| member.metadata.name().into()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn chosen(policy: Value) -> Result<Vec<String>> {
        let member = |name: &str, joined: &str, region: &str| {
            let agent = json!({"type": "MemberAgent", "conditions": [{"type": "Joined", "status": joined, "lastTransitionTime": "2026-01-01T00:00:00Z"}]});
            json!({"metadata": {"name": name, "labels": {"region": region}}, "status": {"agentStatus": [agent]}})
        };
        let members = json!([member("a", "True", "eu"), member("b", "Unknown", "us"), member("left", "False", "eu"), {"metadata": {"name": "new"}}]);
        targets(&serde_json::from_value(policy).unwrap(), &serde_json::from_value::<Vec<_>>(members).unwrap())
            .map(|chosen| names(&chosen))
    }

    fn affinity(terms: Value) -> Value {
        json!({"affinity": {"clusterAffinity": {"clusterSelectorTerms": terms}}})
    }

    #[test]
    fn names_are_taken_in_their_order_once_each_and_outrank_affinity() {
        let mut policy = affinity(json!([]));
        policy["clusterNames"] = json!(["b", "unknown", "left", "a", "b"]);
        assert_eq!(chosen(policy).unwrap(), ["b", "a"]);
    }

    #[test]
    fn no_policy_selects_every_eligible_member_and_no_terms_select_none() {
        assert_eq!(chosen(json!({})).unwrap(), ["a", "b"]);
        assert_eq!(chosen(affinity(json!([{"labelSelector": {"matchLabels": {"region": "eu"}}}]))).unwrap(), ["a"]);
        assert!(chosen(affinity(json!([]))).unwrap().is_empty());
    }

    #[test]
    fn an_invalid_term_is_an_error_and_not_an_empty_selection() {
        assert!(
            chosen(affinity(json!([{"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}])))
                .is_err()
        );
    }
}

//! The names in a placement that can be mistyped, and the checks on its selectors that need no objects.

use fleet_rules::hub::exclusions::{Exclusions, is_system_namespace};
use fleet_rules::hub::mistakes::Term;
use fleet_rules::hub::selector::{ResourceSelector, SelectionScope};
use fleet_v1beta1::kinds::MEMBERS;
use fleet_v1beta1::member::{MemberCluster, Property, property_pointer};
use fleet_v1beta1::placement::{MAX_NAME_LEN, Placement};
use fleet_v1beta1::policy::Policy;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Error, MetaExt, Result, View};

#[derive(Deserialize)]
struct Member(MemberCluster);

impl View for Member {
    const FIELDS: &[&str] = &["/metadata/labels", "/status/properties/*/value", "/status/resourceUsage"];
}

/// The policy's member names, and its required terms. A member that has not joined still matches.
pub fn of_policy(policy: &Policy) -> Result<Vec<Term>> {
    // The scheduler reports an invalid policy, and acts on none.
    if (policy.cluster_names.is_empty() && policy.required().is_empty()) || policy.validate().is_err() {
        return Ok(Vec::new());
    }
    // A property's value changes often, so only its first appearance is waited for, further down.
    let api = MEMBERS.api::<Value>(None);
    let members: Vec<_> =
        api.clone().wake_on(&["/metadata/labels"]).list_view("")?.into_iter().map(|Member(it)| it).collect();
    let mut terms = Vec::new();
    for name in policy.distinct_names() {
        let is_known = members.iter().any(|member| member.metadata.name() == name);
        terms.push(Term::new(&json!(name), (!is_known).then(|| format!("{name} in clusterNames matches no member"))));
    }
    for (index, term) in policy.required().iter().enumerate() {
        let labels = term.labels()?;
        let is_met = members.iter().any(|member| labels.matches(member.metadata.labels()));
        let mismatch = (!is_met).then(|| format!("clusterSelectorTerms[{index}] ({labels}) matches no member"));
        terms.push(Term::new(&json!(["labels", labels.to_string()]), mismatch));
        for name in term.property_expressions().iter().map(|expression| &expression.name) {
            let has_it = |member: &MemberCluster| !matches!(member.status.property(name), Property::Missing);
            let is_reported = members.iter().any(has_it)
                || api.clone().wake_on(&[&property_pointer(name)]).list_view("")?.iter().any(|Member(it)| has_it(it));
            let mismatch = (!is_reported).then(|| format!("no member reports the property {name}"));
            terms.push(Term::new(&json!(["property", name]), mismatch));
        }
    }
    Ok(terms)
}

/// Fails terminally for a placement that cannot be acted on as it is written.
pub fn check(placement: &Placement, exclusions: &Exclusions) -> Result<()> {
    let invalid = |cause: String| Err(Error::new(cause).terminal());
    if !placement.has_usable_name() {
        return invalid(format!("a placement's name may have {MAX_NAME_LEN} characters at most"));
    }
    let namespace = placement.metadata.namespace();
    if exclusions.skips_namespace(namespace) {
        return invalid(format!("the namespace {namespace} is in skippedPropagatingNamespaces"));
    }
    for (index, selector) in placement.spec.resource_selectors.iter().enumerate() {
        let place = format!("resourceSelectors[{index}]");
        if !selector.name.is_empty() && selector.label_selector.is_some() {
            return invalid(format!("{place} has both a name and a labelSelector"));
        }
        if selector.name.is_empty()
            && selector.namespace_scope() == Some(SelectionScope::NamespaceWithResourceSelectors)
        {
            return invalid(format!("{place} needs a name for NamespaceWithResourceSelectors"));
        }
        if is_system_namespace(namespace) && !names_a_role(selector) {
            return invalid(format!(
                "{place}: the namespace {namespace} is reserved, so only Roles and RoleBindings can be selected, by name"
            ));
        }
    }
    Ok(())
}

/// Applications put these in `kube-system`, where nothing else of the hub's is safe to copy.
fn names_a_role(selector: &ResourceSelector) -> bool {
    selector.group == "rbac.authorization.k8s.io"
        && ["Role", "RoleBinding"].contains(&selector.kind.as_str())
        && !selector.name.is_empty()
}

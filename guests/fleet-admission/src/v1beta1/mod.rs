//! Defaults and validation for KubeFleet's current API. A ResourcePlacement has neither, as in KubeFleet.
//!
//! KubeFleet's tests look for some of its own words in a denial, so those are kept, with Go's way of printing values.

mod defaults;
mod evictions;
mod members;
mod overrides;
mod placements;

use fleet_rules::Kind;
use fleet_v1beta1::kinds::{BUDGETS, EVICTIONS, MEMBERS, OVERRIDES, PLACEMENTS};
use fleet_v1beta1::policy::LabelSelector;
use serde_json::Value;
use wasmfleet_sdk::points::Admission;
use wasmfleet_sdk::{Attachment, Module, Policy, Result, Review, Verdict};

use crate::{CREATE, CREATE_AND_UPDATE, Config, validating, verdict, webhook};

type Faults = Result<Vec<String>>;

pub fn add<'a>(module: Module<'a>, config: &'a Config) -> Module<'a> {
    let on = |attachment: Attachment, kind: Kind, verbs| attachment.rule(kind.group(), &[kind.plural], verbs);
    let named = |kind: Kind, verbs| on(validating(&kind.name.to_lowercase()), kind, verbs);
    let defaulting = webhook("clusterresourceplacementv1beta1.mutating", "mutating").mutating().ignore_failures();
    let member_verbs =
        if config.networking_agents_enabled { &["create", "update", "delete"] } else { CREATE_AND_UPDATE };
    let module = module
        .policy(Policy::new("placement-defaults", defaults::review).attach(on(
            defaulting,
            PLACEMENTS.cluster,
            CREATE_AND_UPDATE,
        )))
        .policy(checking("valid-v1beta1-placements", placements::faults).attach(on(
            validating("clusterresourceplacementv1beta1"),
            PLACEMENTS.cluster,
            CREATE_AND_UPDATE,
        )))
        .policy(checking("valid-members", members::faults).attach(named(MEMBERS, member_verbs)))
        .policy(
            checking("valid-overrides", overrides::faults)
                .attach(named(OVERRIDES.cluster, CREATE_AND_UPDATE))
                .attach(named(OVERRIDES.namespaced, CREATE_AND_UPDATE)),
        )
        .policy(checking("valid-evictions", evictions::faults).attach(named(EVICTIONS, CREATE)))
        .policy(checking("valid-budgets", evictions::budget_faults).attach(named(BUDGETS, CREATE_AND_UPDATE)))
        .permit(OVERRIDES.permission(&["list"]))
        .permit(PLACEMENTS.permission(&["get"]));
    if config.networking_agents_enabled { module.permit(members::EXPORTS.permission(&["list"])) } else { module }
}

/// An update that leaves the spec alone passes, so that no finalizer is stuck on an object that has become invalid.
fn checking<'a>(name: &str, faults: fn(&Value, &Admission) -> Faults) -> Policy<'a> {
    Policy::new(name, move |Review { object, context, .. }: Review<Value, Admission>| {
        let is_harmless =
            object["spec"] == context.old_object["spec"] || object["metadata"]["deletionTimestamp"].is_string();
        if context.operation == "UPDATE" && is_harmless {
            return Ok(Verdict::Allow);
        }
        faults(&object, &context).map(verdict)
    })
}

fn as_go_prints(selector: &LabelSelector) -> String {
    let labels: String = selector.match_labels.iter().map(|(key, value)| format!("{key}: {value},")).collect();
    let expressions = selector.match_expressions.iter().map(|it| {
        format!(
            "LabelSelectorRequirement{{Key:{},Operator:{},Values:[{}],}},",
            it.key,
            it.operator,
            it.values.join(" ")
        )
    });
    let expressions: String = expressions.collect();
    format!(
        "&LabelSelector{{MatchLabels:map[string]string{{{labels}}},MatchExpressions:[]LabelSelectorRequirement{{{expressions}}},}}"
    )
}

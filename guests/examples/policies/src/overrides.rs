//! Gives members, by their labels, another image registry or replica count.

use fleet_rules::images;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::points::{FLEET_MANIFESTS, Placing};
use wasmfleet_sdk::{Attachment, Context, Error, Module, Policy, Result, Review, Selector, Verdict};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    /// Not a `LabelSelector`, which would take a misspelt field for "every member".
    member_labels: std::collections::BTreeMap<String, String>,
    registry: Option<String>,
    replicas: Option<u32>,
}

pub fn add<'a>(module: Module<'a>, rules: &'a [Rule]) -> Result<Module<'a>> {
    let selector = |rule: &Rule| {
        Selector::new(&LabelSelector { match_labels: Some(rule.member_labels.clone()), match_expressions: None })
    };
    let selectors = rules.iter().map(selector).collect::<Result<Vec<_>>>().context("overrides")?;
    let review = move |Review { object: mut manifests, context, .. }: Review<Vec<Value>, Placing>| {
        let member = context.cluster.ok_or_else(|| Error::new(format!("it belongs at {FLEET_MANIFESTS}")))?;
        // The rules are searched in reverse, because the last rule that sets a value wins.
        let fitting = || {
            rules
                .iter()
                .zip(&selectors)
                .rev()
                .filter(|(_, selector)| selector.matches(&member.labels))
                .map(|(rule, _)| rule)
        };
        let registry = fitting().find_map(|rule| rule.registry.as_deref());
        let replicas = fitting().find_map(|rule| rule.replicas);
        for manifest in &mut manifests {
            apply(manifest, registry, replicas);
        }
        Ok(Verdict::Change(manifests))
    };
    Ok(module.policy(Policy::new("overrides", review).attach(Attachment::at(FLEET_MANIFESTS))))
}

fn apply(manifest: &mut Value, registry: Option<&str>, replicas: Option<u32>) {
    for pointer in images::pointers(manifest) {
        if let (Some(registry), Some(Value::String(image))) = (registry, manifest.pointer_mut(&pointer)) {
            let prefix = format!("{}/", registry.trim_end_matches('/'));
            if !image.starts_with(&prefix) {
                *image = prefix + &images::split(image).1;
            }
        }
    }
    let scales = manifest["apiVersion"] == "apps/v1"
        && ["Deployment", "StatefulSet"].iter().any(|kind| manifest["kind"] == *kind);
    if scales && let Some(replicas) = replicas {
        manifest["spec"]["replicas"] = json!(replicas);
    }
}

//! Admits only images from the allowed registries.

use fleet_rules::images;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde_json::Value;
use wasmfleet_sdk::points::{ADMISSION, Admission};
use wasmfleet_sdk::{Attachment, Module, Policy, Review, Verdict};

const WRITES: &[&str] = &["create", "update"];

pub fn add<'a>(module: Module<'a>, allowed: &'a [String]) -> Module<'a> {
    let review = move |Review { object, context, .. }: Review<Value, Admission>| {
        // An image that is there already must not keep an object from being edited, or from losing a finalizer.
        let before = images_of(&context.old_object);
        let refused =
            images_of(&object).into_iter().find(|image| !before.contains(image) && !is_allowed(image, allowed));
        Ok(refused.map_or(Verdict::Allow, |image| {
            Verdict::Deny(format!("the image {image} is not from {}", allowed.join(" or ")))
        }))
    };
    let attachment = outside_kube_system()
        .rule("", &["pods", "pods/ephemeralcontainers", "replicationcontrollers"], WRITES)
        .rule("apps", &["deployments", "replicasets", "statefulsets", "daemonsets"], WRITES)
        .rule("batch", &["jobs", "cronjobs"], WRITES);
    module.policy(Policy::new("allowed-registries", review).attach(attachment))
}

/// The cluster's own Pods must be able to start while the host is down.
pub fn outside_kube_system() -> Attachment {
    let term = LabelSelectorRequirement {
        key: "kubernetes.io/metadata.name".into(),
        operator: "NotIn".into(),
        values: Some(vec!["kube-system".into()]),
    };
    Attachment::at(ADMISSION)
        .namespace_selector(&LabelSelector { match_expressions: Some(vec![term]), match_labels: None })
}

fn images_of(object: &Value) -> Vec<&str> {
    images::pointers(object).iter().filter_map(|pointer| object.pointer(pointer)?.as_str()).collect()
}

/// Compares whole path segments, so that `example.com` does not allow `example.com.evil`.
fn is_allowed(image: &str, allowed: &[String]) -> bool {
    let (registry, rest) = images::split(image);
    allowed.iter().any(|prefix| format!("{registry}/{rest}").starts_with(&format!("{}/", prefix.trim_end_matches('/'))))
}

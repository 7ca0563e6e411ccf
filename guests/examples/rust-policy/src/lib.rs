//! Denies Deployments whose images have no version or digest.

use serde::Deserialize;
use wasmfleet_sdk::k8s_openapi::api::apps::v1::Deployment;
use wasmfleet_sdk::{Attachment, Module, Policy, Result, Review, Verdict, points};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// Images that start with one of these need no version.
    exempt: Vec<String>,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let policy = Policy::new("pinned-images", |review: Review<Deployment>| Ok(evaluate(review.object, config)));
    let attachment = Attachment::at(points::ADMISSION).rule("apps", &["deployments"], &["create", "update"]);
    Ok(Module::new().policy(policy.attach(attachment.namespaces(&["default"]))))
}

fn evaluate(deployment: Deployment, config: &Config) -> Verdict<Deployment> {
    let pod = deployment.spec.and_then(|spec| spec.template.spec).unwrap_or_default();
    let containers = pod.init_containers.into_iter().flatten().chain(pod.containers);
    let is_exempt = |image: &str| config.exempt.iter().any(|prefix| image.starts_with(prefix));
    match containers.filter_map(|container| container.image).find(|image| !is_exempt(image) && !is_pinned(image)) {
        Some(image) => Verdict::Deny(format!("{image} needs a version or a digest")),
        None => Verdict::Allow,
    }
}

fn is_pinned(image: &str) -> bool {
    // A colon before the last slash is a registry's port.
    let name = image.rsplit('/').next().unwrap_or(image);
    name.contains('@') || name.split_once(':').is_some_and(|(_, tag)| tag != "latest")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_or_a_digest_pins_an_image_and_a_port_does_not() {
        assert!(["nginx:1.27", "nginx:latest@sha256:00", "registry:5000/app:2"].into_iter().all(is_pinned));
        assert!(!["nginx", "nginx:latest", "registry:5000/app"].into_iter().any(is_pinned));
    }
}

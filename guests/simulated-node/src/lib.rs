//! Plays a node for a local fleet, which has none. It runs nothing, and only writes the status of Pods.

use k8s_openapi::api::core::v1::{Container, Pod};
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Controller, MetaExt, Module, Next, NoConfig, Permission, Result};

/// A container never gets ready if its image's tag has this in it.
const FAILING_TAG: &str = "fail";

wasmfleet_sdk::export!(module);

fn module(_: &NoConfig) -> Result<Module<'_>> {
    Ok(Module::new()
        .controller(Controller::new("pod", reconcile).wake_on(&["/spec/containers/*/image"]))
        .permit(Permission::to::<Pod>(&["list"]))
        .permit(Permission::to::<Pod>(&["patch"]).subresource("status")))
}

fn reconcile(pod: Pod) -> Result<Next> {
    // A Pod that is bound to a node is that node's business.
    let Some(spec) = pod.spec.filter(|spec| spec.node_name.is_none() && !pod.metadata.is_deleting()) else {
        return Ok(Next::wait());
    };
    let status = pod.status.unwrap_or_default();
    let reported = status.container_statuses.iter().flatten().map(|container| container.image.as_str());
    if reported.eq(spec.containers.iter().map(image)) {
        return Ok(Next::wait());
    }
    let now = wasmfleet_sdk::now();
    let is_ready = !spec.containers.iter().any(|container| fails(image(container)));
    let ready = if is_ready { "True" } else { "False" };
    let conditions =
        ["ContainersReady", "Ready"].map(|name| json!({"type": name, "status": ready, "lastTransitionTime": now}));
    let containers: Vec<_> = spec.containers.iter().map(|container| container_status(container, json!(now))).collect();
    let patch = json!({"status": {"phase": "Running", "conditions": conditions, "containerStatuses": containers}});
    let pods = Api::<Pod>::namespaced(pod.metadata.namespace());
    match pods.merge_patch(pod.metadata.name(), &patch).subresource("status").send() {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(Next::wait()),
    }
}

fn image(container: &Container) -> &str {
    container.image.as_deref().unwrap_or_default()
}

fn fails(image: &str) -> bool {
    let name = image.rsplit('/').next().unwrap_or_default();
    name.split_once(':').is_some_and(|(_, tag)| tag.contains(FAILING_TAG))
}

fn container_status(container: &Container, now: Value) -> Value {
    let is_ready = !fails(image(container));
    let state = if is_ready {
        json!({"running": {"startedAt": now}})
    } else {
        json!({"waiting": {"reason": "CrashLoopBackOff", "message": "The simulated node fails this image's tag"}})
    };
    json!({"name": container.name, "image": image(container), "imageID": "", "ready": is_ready, "restartCount": 0, "state": state})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tag_makes_an_image_fail() {
        let images = ["web:2-fails", "r.test:5000/web:fail", "failover:1", "fail.test:5000/web", "web"];
        assert_eq!(images.map(fails), [true, true, false, false, false]);
    }
}

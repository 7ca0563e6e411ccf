//! The two points of work-propagation.

use serde_json::{Value, json};

use crate::support::fleet::Exclusive;
use crate::support::guest;
use crate::support::host::file;
use crate::support::kube::*;

/// Gives the puppet's policy this script, at this point of the hub.
async fn attach(hub: &Kube, script: Value, mut attachment: Value) {
    let config = file("placement-policy.json", json!({"namespace": "none", "policy": script}).to_string());
    let module = hub
        .wasmfleet(&["deploy", &guest("puppet"), "--name=none", "--config", &config, "--upload-only", "-o=json"])
        .await
        .unwrap();
    let mut module: Value = serde_json::from_str(&module).unwrap();
    attachment["name"] = json!("puppet");
    (module["spec"]["policies"], module["spec"]["probation"]) = (json!([attachment]), json!({"maxFailingKeys": 9}));
    module["metadata"] = json!({"name": "scripted", "labels": {"wasmfleet.dev/preset": "none"}});
    hub.kubectl(&["apply", "-f", &file("placement-policy-module.json", module.to_string())]).await;
    hub.until_condition(MODULE, "scripted", "Ready=True").await;
}

#[tokio::test]
async fn a_policy_that_denies_widens_renames_or_spins_holds_the_work_and_a_required_one_must_bind() {
    let fleet = Exclusive::new("held").await;
    let hub = &fleet.hub;
    fleet.place_application("held").await;
    let generation = async || hub.get(WORK, "fleet-member-solo/held").await["metadata"]["generation"].take();
    let before = generation().await;
    for point in ["fleet/clusters", "fleet/manifests"] {
        let passes = fleet.hub_host.metric("wasmfleet_policy_reviews_total", point).await;
        attach(hub, json!({}), json!({"point": point})).await;
        crate::support::until(
            "a review",
            async || fleet.hub_host.metric("wasmfleet_policy_reviews_total", point).await,
            |now| *now > passes,
        )
        .await;
    }
    for (index, (point, script, cause)) in [
        (
            "fleet/manifests",
            json!({"deny": "not there"}),
            "the Work of solo is held: the policy scripted/puppet denies this: not there",
        ),
        ("fleet/manifests", json!({"set": ["/0/metadata/name", "other"]}), "renames"),
        ("fleet/manifests", json!({"set": ["/0/metadata/labels", 7]}), "breaks the point's schema"),
        ("fleet/clusters", json!({"set": ["/0/name", "stranger"]}), "stranger"),
        ("fleet/clusters", json!({"steps": ["spin"]}), "time"),
    ]
    .into_iter()
    .enumerate()
    {
        attach(hub, script, json!({"point": point, "timeoutSeconds": 2, "match": {"namespaces": ["held"]}})).await;
        hub.until_message(PLACEMENT, "held", "Scheduled=False", cause).await;
        hub.patch(CONFIG_MAP, "held/app", json!({"data": {"v": format!("held-{index}")}})).await;
    }

    hub.patch(
        PLACEMENT,
        "held",
        json!({"metadata": {"annotations": {"wasmfleet.dev/required-policies": "scripted/puppet"}}}),
    )
    .await;
    attach(hub, json!({}), json!({"point": "fleet/clusters", "monitor": true})).await;
    hub.until_message(PLACEMENT, "held", "Scheduled=False", "the required policy scripted/puppet is not attached")
        .await;
    assert_eq!(generation().await, before);
    attach(hub, json!({}), json!({"point": "fleet/clusters"})).await;
    fleet.member.until(CONFIG_MAP, "held/app", json!({"data": {"v": "held-4"}})).await;

    hub.patch(
        MODULE,
        "work-propagation",
        json!({"spec": {"config": {"requiredPolicies": ["residency"]}, "probation": {"period": "1ms"}}}),
    )
    .await;
    hub.until_condition(MODULE, "work-propagation", "Proven=True").await;
    hub.until_message(PLACEMENT, "held", "Scheduled=False", "the required policy residency").await;
}

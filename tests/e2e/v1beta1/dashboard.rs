//! The dashboard's pages about placements and members.

use super::gating::{example, frozen};
use super::modules::Deployable;
use super::prelude::*;
use super::rolling::set_image;
use super::staging::{external, stage};
use crate::support::dashboard::Dashboard;

const MARKUP: &str = "<img src=x onerror=window.ran=1>";

/// On the grid, with this placement's column alone.
async fn dashboard_for(placement: &Placement) -> Dashboard {
    let mut dashboard = Dashboard::start(&placement.name, &placement.hub.kubeconfig, &[]).await;
    dashboard.visit(&format!("?placement={}", placement.name)).await;
    dashboard
}

async fn all_available(dashboard: &mut Dashboard) {
    dashboard.until_cells(&[("a", "available"), ("b", "available"), ("c", "available")]).await;
}

#[tokio::test]
async fn the_grid_follows_a_rollout_through_a_bad_image_a_gate_and_a_rollback() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "seen-rolling").await;
    let mut dashboard = dashboard_for(&placement).await;
    set_image(&placement, "app:1").await;
    placement.create(json!({})).await;
    all_available(&mut dashboard).await;
    dashboard.until("#placement-seen-rolling", "available on 3 of 3").await;
    dashboard.until("#member-a", "s ago · ").await;

    // What a user is in the middle of outlasts every change.
    dashboard.tab_to("input[name=member]").await;
    dashboard.type_text("b").await;
    set_image(&placement, "app:2-fails").await;
    dashboard.until_cells(&[("a", "rolling out"), ("b", "waiting"), ("c", "waiting")]).await;
    dashboard.until("#reasons", "rolling out on a: Deployment seen-rolling/web: of ").await;
    dashboard.photograph("fleet").await;
    dashboard.press_enter().await;
    assert_contains(dashboard.evaluate("location.search").await, "placement=seen-rolling&member=b&");
    assert_eq!(dashboard.text("#member-a").await, None);
    dashboard.visit("?placement=seen-rolling&state=rolling+out").await;
    assert!(dashboard.text("#member-a").await.is_some() && dashboard.text("#member-b").await.is_none());
    dashboard.visit("?labels=a+in+b").await;
    dashboard.until(".notice.failed", "The labels cannot be read").await;

    fleet.hub.attach("seen-rolling", example("freeze", frozen("b"), placement.label().await)).await;
    set_image(&placement, "app:3").await;
    dashboard.visit("?placement=seen-rolling").await;
    dashboard.until_cells(&[("a", "available"), ("b", "held")]).await;
    dashboard.tab_to("#placement-seen-rolling a").await;
    dashboard.press_enter().await;
    dashboard.until("#rollout", "Gate before b held It has snapshot 0. A gate holds b").await;
    dashboard.photograph("placement-gate").await;

    fleet.hub.delete(MODULE, "seen-rolling").await;
    dashboard.until("#verdict", "available on 3 of 3").await;
    placement.annotate(json!({"wasmfleet.dev/on-failure": "Rollback", "wasmfleet.dev/progress-deadline": "3s"})).await;
    set_image(&placement, "app:4-fails").await;
    dashboard.until("h1", "seen-rolling failed").await;
    dashboard.until(".notes .command", "wasmfleet rollout retry seen-rolling").await;
    dashboard.until("#rollout", "Snapshot 3 failed").await;
    dashboard.until("#verdict", "available on 0 of 3, and in an earlier version on 3").await;
    dashboard.photograph("placement-rolled-back").await;
    dashboard.finish();
}

#[tokio::test]
async fn a_failure_has_the_servers_reason_and_a_drift_its_diff_with_no_secret_and_no_markup() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Namespaced, "seen-drifting").await;
    let (config, secret) = (placement.inside("c"), placement.inside("s"));
    placement.put("c", "hub").await;
    let secret_of = |value: &str| json!({"metadata": {"annotations": {"copy": value}}, "stringData": {"k": value}});
    fleet.hub.create(SECRET, &secret, secret_of("hunter2-hub")).await;
    fleet.a.create(CONFIG_MAP, &config, json!({"immutable": true})).await;
    let strategy = json!({"applyStrategy": {"whenToApply": "IfNotDrifted"}});
    placement.create(json!({"policy": fixed(&["a", "b", "nobody"]), "strategy": strategy})).await;
    let mut dashboard = dashboard_for(&placement).await;
    dashboard.until_cells(&[("a", "failed"), ("b", "available"), ("c", "not picked")]).await;

    fleet.b.patch(CONFIG_MAP, &config, json!({"data": {"v": MARKUP}})).await;
    fleet.b.patch(SECRET, &secret, secret_of("hunter2-member")).await;
    dashboard.until_cells(&[("a", "failed"), ("b", "drifted")]).await;
    dashboard.click("#member-b td a").await;
    dashboard.until("#on-b", &format!("@@ /data/v - hub + {MARKUP}")).await;
    dashboard.until("#on-b", "@@ /metadata/annotations/copy - (hidden) + (hidden)").await;
    assert_eq!(dashboard.text("#on-a").await, None);
    dashboard.click("#narrowed a").await;
    dashboard.until("#on-a", "field is immutable").await;
    dashboard.until("#verdict", "available on 0 of 3").await;
    dashboard.until("#pick-b", "picked drifted b is named in clusterNames").await;
    dashboard.until("#pick-c", "not picked c is not named in clusterNames").await;
    dashboard.until("#pick-nobody", "is not a member").await;
    dashboard.photograph("placement-failed-and-drifted").await;
    assert_harmless(&mut dashboard).await;

    dashboard.click("#pick-b a").await;
    dashboard.until("dl", "Registered as v1beta1").await;
    dashboard.until("#placements", MARKUP).await;
    dashboard.photograph("member").await;
    assert_harmless(&mut dashboard).await;
    dashboard.finish();
}

async fn assert_harmless(dashboard: &mut Dashboard) {
    let sent = dashboard.evaluate("fetch(location.href).then(answer => answer.text())").await.to_string();
    assert!(sent.contains("&lt;img") && !sent.contains("hunter2") && !sent.contains("aHVudGVyMi"), "{sent}");
    assert_eq!(dashboard.evaluate("[document.images.length, window.ran]").await, json!([0, null]));
}

#[tokio::test]
async fn a_run_shows_its_stages_and_the_command_for_its_approval() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "seen-staged").await;
    let mut policy = json!({"placementType": "PickN", "numberOfClusters": 2});
    let required = json!({"clusterSelectorTerms": [{"labelSelector": named(&["a", "b"])}]});
    policy["affinity"] = json!({"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    placement.create(external(policy)).await;
    let mut dashboard = dashboard_for(&placement).await;
    dashboard.until("#reasons", "no staged update run has been started").await;
    let tasks = json!({"afterStageTasks": [{"type": "Approval"}, {"type": "TimedWait", "waitTime": "1s"}]});
    let run =
        placement.run("1", json!([stage("canary", &["b"], tasks), stage("prod", &["a"], json!({}))]), json!({})).await;
    dashboard.until_cells(&[("a", "held"), ("b", "available"), ("c", "not picked")]).await;
    dashboard.click("#placement-seen-staged a").await;
    dashboard
        .until(
            "#rollout",
            &format!(
                "To approve: wasmfleet approve seen-staged-1-after-canary --kubeconfig {} Wait of 1s done",
                fleet.hub.kubeconfig
            ),
        )
        .await;
    dashboard.until("#rollout", "Stage prod waiting a waiting").await;
    dashboard.until("#pick-a", "a was among the best 2").await;
    dashboard.until("#pick-c", "c matches no required term").await;
    dashboard.photograph("placement-run").await;
    run.approve("-after-canary").await.unwrap();
    dashboard.until("#rollout", "Stage prod done").await;
    dashboard.until("h1", "seen-staged available").await;
    dashboard.finish();
}

#[tokio::test]
async fn what_is_held_or_kept_is_shown_with_what_releases_it() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Cluster, "seen-kept").await;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    fleet.hub.create(CLAIM, &placement.inside("data"), json!({"spec": claim})).await;
    let rolling = json!({"rollingUpdate": {"unavailablePeriodSeconds": 1}});
    placement.create(json!({"policy": fixed(&["a", "b"]), "strategy": rolling})).await;
    let mut dashboard = dashboard_for(&placement).await;
    dashboard.until_cells(&[("a", "available"), ("b", "available")]).await;
    placement.edit(json!({"policy": fixed(&["a", "bb"])})).await;
    dashboard.until_cells(&[("a", "available"), ("b", "held")]).await;
    dashboard.until("#reasons", "so nothing is removed from b. Correct that").await;

    placement.edit(json!({"policy": fixed(&["a"])})).await;
    dashboard.until_cells(&[("b", "not picked")]).await;
    fleet.hub.delete(CLAIM, &placement.inside("data")).await;
    let release =
        "kubectl annotate appliedworks.placement.kubernetes-fleet.io seen-kept-work wasmfleet.dev/delete-data=true";
    dashboard.click("#member-a td a").await;
    assert_eq!(dashboard.until("#on-a .command", "kubectl").await, release);
    dashboard.photograph("placement-kept").await;
    dashboard.finish();

    let mut on_member = Dashboard::start("kept-on-b", &fleet.b.kubeconfig, &[]).await;
    on_member.visit("").await;
    on_member.until("#kept", release).await;
}

#[tokio::test]
async fn a_silent_members_last_report_is_not_shown_as_available() {
    let solo = Solo::new("seen-silent").await;
    let placement = solo.place("seen-silent").await;
    let mut dashboard = dashboard_for(&placement).await;
    dashboard.until_cells(&[("solo", "available")]).await;
    solo.member_host.signal("STOP");
    dashboard.until_cells(&[("solo", "silent")]).await;
    dashboard.until("#why-member-solo", "solo has been silent for").await;
    dashboard.photograph("fleet-silent").await;
    assert_contains(solo.hub.wasmfleet(&["status", "--exit-code"]).await.unwrap_err(), "member solo (silent)");
    solo.member_host.signal("CONT");
    dashboard.until_cells(&[("solo", "available")]).await;

    // With the hub's host down, nothing on the hub says that its reports are old.
    solo.hub_host.signal("STOP");
    dashboard.until_cells(&[("solo", "silent")]).await;
    dashboard.until("#why-member-solo", "The hub's host may be down").await;
    solo.hub_host.signal("CONT");
    dashboard.until_cells(&[("solo", "available")]).await;
    dashboard.finish();
}

#[tokio::test]
async fn a_placed_module_shows_the_revision_that_each_member_runs() {
    let (fleet, module) = (Fleet::shared().await, Deployable::puppet("seen-module").await);
    let chosen = format!("--members={} in (a, b)", key("member-name"));
    let mut dashboard = Dashboard::start("placed-module", &fleet.hub.kubeconfig, &[]).await;
    for tag in ["one-${MEMBER-CLUSTER-NAME}", "two"] {
        module.deploy(&fleet.hub, tag, &[], &[&chosen]).await.unwrap();
        dashboard.visit("modules").await;
        dashboard.click("#placed a[href$='=seen-module']").await;
        for (name, member) in [("a", &fleet.a), ("b", &fleet.b)] {
            let active = member.get(MODULE, module.name).await["status"]["active"]["id"].take();
            dashboard.until(&format!("#on-{name}"), &format!("available {} sha256:", text(&active))).await;
        }
    }
    dashboard.photograph("module-on-members").await;
    dashboard.finish();
}

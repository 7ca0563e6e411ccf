//! A True condition holds for the present spec on every target, and no report shows a Secret's value.

use serde_json::{Value, json};

use crate::support::admission::rule;
use crate::support::fleet::{Fleet, by_name};
use crate::support::kube::*;
use crate::support::{assert_contains, assert_has, condition, until};

#[tokio::test]
async fn a_selection_that_has_outgrown_its_work_is_not_applied() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.namespace("outgrown").await;
    let large = json!({"data": {"v": "x".repeat(800 << 10)}});
    hub.create(CONFIG_MAP, "outgrown/first", large.clone()).await;
    hub.place_namespace("outgrown", &["a"]).await;
    // A lagging cache may have given a first Work without it.
    a.until(CONFIG_MAP, "outgrown/first", json!({})).await;
    hub.until_condition(WORK, "fleet-member-a/outgrown", "Applied=True").await;
    hub.until_condition(PLACEMENT, "outgrown", "Applied=True").await;
    hub.create(CONFIG_MAP, "outgrown/second", large).await;
    let placement = hub.until_message(PLACEMENT, "outgrown", "Scheduled=False", "too large").await;
    assert_eq!(condition(&placement["status"], "Applied")["status"], "Unknown");
    hub.delete(CONFIG_MAP, "outgrown/first").await;
    hub.until_condition(PLACEMENT, "outgrown", "Applied=True").await;
    hub.delete(NAMESPACE, "outgrown").await;
}

#[tokio::test]
async fn a_silent_member_stays_joined_and_everything_says_that_it_is_silent() {
    let fleet = Fleet::shared().await;
    let (Fleet { hub, hub_host, .. }, (host, _proxy)) = (&fleet, fleet.add_member("mute").await);
    hub.create(CLUSTER_ROLE, "mute", json!({})).await;
    hub.place("mute", &["mute"], json!([by_name(CLUSTER_ROLE, "mute")])).await;
    hub.until_condition(PLACEMENT, "mute", "Applied=True").await;
    let silence = async || hub_host.metric("member_silent_seconds", "\"mute\"").await;

    host.signal("STOP");
    let report = "mute has been silent for at least ";
    let member = hub.until_message(MEMBER, "mute", "Heartbeat=False/MemberSilent", report).await;
    assert_eq!(condition(&member["status"], "Joined")["status"], "True");
    let placement = hub.until_message(PLACEMENT, "mute", "Applied=Unknown", report).await;
    assert_eq!(placement["status"]["targetClusters"], json!(["mute"]));
    let status = hub.wasmfleet(&["status"]).await.unwrap();
    assert_contains(&status, &format!("  mute: {report}"));
    assert_contains(&status, &format!("  mute: silent on mute: {report}"));
    until("the metric", silence, |seconds| *seconds >= Some(10.0)).await;

    host.signal("CONT");
    hub.until_condition(PLACEMENT, "mute", "Applied=True").await;
    until("the metric", silence, |seconds| *seconds == Some(0.0)).await;
}

#[tokio::test]
async fn two_clusters_under_one_name_show_on_the_hub_until_one_stops() {
    let fleet = Fleet::shared().await;
    let _first = fleet.add_member("twin").await;
    let second = fleet.add_member_on(&fleet.a, "a", "twin").await;
    let member =
        fleet.hub.until_message(MEMBER, "twin", "Unique=False/DuplicateMember", "two clusters run as twin").await;
    for cluster in [&fleet.a, &fleet.b] {
        assert_contains(condition(&member["status"], "Unique"), &cluster.uid(NAMESPACE, "kube-system").await);
    }
    drop(second);
    let unique = async || condition(&fleet.hub.get(MEMBER, "twin").await["status"], "Unique").clone();
    until("the condition to go", unique, Value::is_null).await;
}

#[tokio::test]
async fn a_deletion_that_the_member_refuses_keeps_the_work_with_the_object_and_the_reason() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.namespace("pinned").await;
    for name in ["pinned/dropped", "pinned/withdrawn", "pinned/free"] {
        hub.create(CONFIG_MAP, name, json!({})).await;
    }
    hub.place_namespace("pinned", &["a"]).await;
    let validation =
        json!({"expression": "request.namespace != 'pinned' || request.name == 'free'", "message": "it is pinned"});
    a.refuse_with("pinned", rule(CONFIG_MAP, &["DELETE"]), validation).await;
    a.until_undeletable(CONFIG_MAP, "pinned/dropped").await;

    hub.delete(CONFIG_MAP, "pinned/dropped").await;
    hub.until_message(PLACEMENT, "pinned", "Applied=False", "cannot remove ConfigMap pinned/dropped").await;
    hub.silent_member("unpinned").await;
    hub.patch(PLACEMENT, "pinned", json!({"spec": {"policy": {"clusterNames": ["unpinned"]}}})).await;
    hub.until_message(PLACEMENT, "pinned", "Scheduled=False", "the Work of a is held: its objects stay").await;
    hub.delete(PLACEMENT, "pinned").await;
    let work = hub.until_message(WORK, "fleet-member-a/pinned", "Applied=False/DeletionRefused", "it is pinned").await;
    assert_contains(condition(&work["status"], "Applied"), "cannot remove ConfigMap pinned/");
    a.until_gone(CONFIG_MAP, "pinned/free").await;

    a.stop_refusing("pinned").await;
    hub.until_gone(WORK, "fleet-member-a/pinned").await;
    a.until_gone(NAMESPACE, "pinned").await;
}

#[tokio::test]
async fn a_field_that_the_members_crd_lacks_fails_until_it_is_stored() {
    const WIDGET: Kind = Kind("lacking.test/v1", "Widget", "widgets");
    let Fleet { hub, a, .. } = Fleet::shared().await;
    a.create_crd(&widget_crd("lacking.test", &["size"])).await;
    let widget = WIDGET.object("default/w", json!({"spec": {"size": "s", "colour": "red"}}));
    hub.write_work("lacking", json!([widget])).await;
    let failed = hub.until_condition(WORK, "fleet-member-a/lacking", "Applied=False").await;
    assert_contains(&failed["status"]["manifestConditions"], r#"unknown field \"spec.colour\""#);
    a.patch(CRD, "widgets.lacking.test", widget_crd("lacking.test", &["size", "colour"])).await;
    hub.until_condition(WORK, "fleet-member-a/lacking", "Applied=True").await;
    assert_eq!(a.get(WIDGET, "default/w").await["spec"], widget["spec"]);
}

#[tokio::test]
async fn a_field_that_a_crd_and_its_object_gain_together_is_stored_once_the_work_is_applied() {
    const WIDGET: Kind = Kind("gaining.test/v1", "Widget", "widgets");
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let fields = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    for count in 1..=fields.len() {
        let spec: Value = fields[..count].iter().map(|field| (*field, "set")).collect();
        let widget = WIDGET.object("default/w", json!({"spec": spec}));
        hub.apply("gaining", json!([widget_crd("gaining.test", &fields[..count]), widget])).await;
        assert_eq!(a.get(WIDGET, "default/w").await["spec"], spec);
    }
}

#[tokio::test]
async fn an_api_servers_warnings_are_logged() {
    let Fleet { hub, a_host, .. } = Fleet::shared().await;
    let service =
        SERVICE.object("default/warned", json!({"spec": {"clusterIP": "None", "externalIPs": ["192.0.2.1"]}}));
    hub.apply("warned", json!([service])).await;
    a_host.until_logged("spec.externalIPs is ignored for headless services").await;
}

#[tokio::test]
async fn a_binding_that_names_a_placed_account_and_stays_behind_gets_a_warning() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.namespace("elected").await;
    hub.create(SERVICE_ACCOUNT, "elected/operator", json!({})).await;
    hub.place_namespace("elected", &["a"]).await;
    let subjects = json!([{"kind": "ServiceAccount", "namespace": "elected", "name": "operator"}]);
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": subjects});
    for (kind, key) in [(ROLE_BINDING, "kube-system/elected"), (CLUSTER_ROLE_BINDING, "elected")] {
        hub.create(kind, key, binding.clone()).await;
        let event =
            hub.until_event_saying("default", "elected", "BindingLeftBehind", &format!(" {} {key}", kind.1)).await;
        assert_has(&event, json!({"type": "Warning"}));
    }

    hub.delete(ROLE_BINDING, "kube-system/elected").await;
    hub.place("elected-binding", &["a"], json!([by_name(CLUSTER_ROLE_BINDING, "elected")])).await;
    let message =
        async || condition(&hub.get(PLACEMENT, "elected").await["status"], "Scheduled")["message"].to_string();
    until("the warning to go", message, |message| !message.contains("stay on the hub")).await;
}

#[tokio::test]
async fn no_annotation_status_event_or_log_holds_a_secrets_value() {
    const VALUES: [&str; 4] = ["swordfish", "c3dvcmRmaXNo", "marlinspike", "bWFybGluc3Bpa2U="];
    let Fleet { hub, a, hub_host, a_host, .. } = Fleet::shared().await;
    hub.namespace("discreet").await;
    hub.create(SECRET, "discreet/key", json!({"stringData": {"k": VALUES[0], "dropped": "later"}})).await;
    hub.place_namespace("discreet", &["a"]).await;
    let mut seen = a.kubectl(&["describe", "secret", "key", "-n", "discreet"]).await;
    seen += &a.get(SECRET, "discreet/key").await["metadata"].to_string();

    let validation =
        json!({"expression": "request.namespace != 'discreet'", "messageExpression": "'not ' + string(object.data.k)"});
    a.refuse_with("discreet", rule(SECRET, &["CREATE", "UPDATE"]), validation).await;
    a.until_refused(SECRET, "discreet/other", json!({"stringData": {"k": "v"}}), "discreet").await;
    hub.patch(SECRET, "discreet/key", json!({"data": {"k": VALUES[3], "dropped": null}})).await;
    seen += &hub.until_message(PLACEMENT, "discreet", "Applied=False", "not [redacted]").await["status"].to_string();
    a.stop_refusing("discreet").await;
    a.until(SECRET, "discreet/key", json!({"data": {"k": VALUES[3], "dropped": null}})).await;

    // A server that cannot decode a patch repeats the whole object.
    let secret =
        |more: Value| json!([SECRET.object("default/discreet", json!({"data": {"k": VALUES[1]}, "immutable": more}))]);
    hub.apply("discreet-by-hand", secret(json!(false))).await;
    hub.write_work("discreet-by-hand", secret(json!("perhaps"))).await;
    seen += &hub.until_condition(WORK, "fleet-member-a/discreet-by-hand", "Applied=False").await["status"].to_string();
    hub.delete(WORK, "fleet-member-a/discreet-by-hand").await;

    seen += &[json!(hub.list(EVENT, None).await).to_string(), hub_host.log(), a_host.log()].concat();
    assert_eq!(VALUES.iter().find(|value| seen.contains(*value)), None);
}

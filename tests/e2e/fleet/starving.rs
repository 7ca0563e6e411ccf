//! No slow, broken or busy object holds up the others.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::json;
use wasmfleet_local::Port;

use crate::support::admission::rule;
use crate::support::fleet::{Exclusive, Fleet, deployment};
use crate::support::kube::*;
use crate::support::{items, until};

#[tokio::test]
async fn a_webhook_that_never_answers_fails_its_own_objects_and_holds_up_nothing_else() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.namespace("hanging").await;
    hub.create(DEPLOYMENT, "hanging/web", deployment("hanging/web")).await;
    hub.create(SECRET, "hanging/dropped", json!({})).await;
    hub.place_namespace("hanging", &["a"]).await;
    let _webhook = a.add_webhook("hanging", rule(CONFIG_MAP, &["CREATE"]), None).await;
    a.until_refused(CONFIG_MAP, "hanging/trial", json!({}), "hanging.tests.example").await;

    for number in 0..7 {
        hub.create(CONFIG_MAP, &format!("hanging/c{number}"), json!({})).await;
    }
    hub.patch(DEPLOYMENT, "hanging/web", json!({"spec": {"replicas": 3}})).await;
    hub.delete(SECRET, "hanging/dropped").await;
    a.until(DEPLOYMENT, "hanging/web", json!({"spec": {"replicas": 3}})).await;
    a.until_gone(SECRET, "hanging/dropped").await;
    let naming_the_webhook = async || {
        let failures = hub.get(PLACEMENT, "hanging").await["status"]["failedPlacements"].take();
        items(&failures).iter().filter(|failure| failure.to_string().contains("hanging.tests.example")).count()
    };
    until("seven failures", naming_the_webhook, |count| *count == 7).await;

    a.remove_webhook("hanging").await;
    hub.until_condition(PLACEMENT, "hanging", "Applied=True").await;
}

#[tokio::test]
async fn namespaces_whose_webhook_never_answers_hold_up_nothing_outside_them() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let names = ["stalling-1", "stalling-2", "stalling-3", "stalling-4", "stalling-5", "stalling-6", "stalling-7"];
    let mut webhooks = Vec::new();
    for name in names {
        webhooks.push(a.add_webhook(name, rule(NAMESPACE, &["CREATE"]), None).await);
    }
    a.until_refused(NAMESPACE, names[6], json!({}), "tests.example").await;
    let namespaces = names.iter().map(|name| NAMESPACE.object(name, json!({})));
    hub.write_work("stalling", namespaces.chain([deployment("default/stalling")]).collect()).await;
    a.until(DEPLOYMENT, "default/stalling", json!({})).await;
    for name in names {
        a.remove_webhook(name).await;
    }
}

#[tokio::test]
async fn a_conversion_webhook_that_is_gone_stops_only_the_placements_that_have_its_kind() {
    const WIDGET: Kind = Kind("unconverted.test/v1", "Widget", "widgets");
    let mut fleet = Exclusive::new("unconverted").await;
    // Such a kind also troubles the hub's own controllers.
    fleet.rebuild_hub().await;
    let (hub, nobody) = (fleet.hub.clone(), Port::reserve().unwrap());
    let mut crd = widget_crd("unconverted.test", &[]);
    hub.create_crd(&crd).await;
    hub.namespace("unconverted").await;
    hub.create(WIDGET, "unconverted/w", json!({})).await;
    let mut newer = crd["spec"]["versions"][0].clone();
    (newer["name"], newer["storage"]) = (json!("v2"), json!(false));
    crd["spec"]["versions"].as_array_mut().unwrap().push(newer);
    let webhook =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{}", nobody.address)}});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    hub.patch(CRD, "widgets.unconverted.test", crd).await;
    fleet.restart_hub().await;

    hub.place("unconverted", &["solo"], json!([crate::support::fleet::by_name(NAMESPACE, "unconverted")])).await;
    hub.until_message(PLACEMENT, "unconverted", "Scheduled=False", "Widget").await;
    hub.create_application("bystanding").await;
    hub.place_namespace("bystanding", &["solo"]).await;
    hub.until_followed(&fleet.member, "bystanding").await;
}

#[tokio::test]
#[ignore = "slow: it places 400 objects"]
async fn an_object_is_pruned_from_a_large_work_that_never_stops_changing() {
    let fleet = Exclusive::new("restless").await;
    let Exclusive { hub, member, .. } = &fleet;
    hub.namespace("restless").await;
    hub.create(SECRET, "restless/dropped", json!({})).await;
    for number in 0..400 {
        hub.create(CONFIG_MAP, &format!("restless/c{number}"), json!({})).await;
    }
    hub.place_namespace("restless", &["solo"]).await;

    let is_pruned = Cell::new(false);
    let edit = async {
        let mut beat = tokio::time::interval(Duration::from_millis(250));
        for edit in (0..).take_while(|_| !is_pruned.get()) {
            beat.tick().await;
            hub.patch(CONFIG_MAP, "restless/c0", json!({"data": {"v": format!("{edit}")}})).await;
        }
    };
    let prune = async {
        member.until(CONFIG_MAP, "restless/c0", json!({"data": {}})).await;
        let began = Instant::now();
        hub.delete(SECRET, "restless/dropped").await;
        let is_listed = async || {
            let work = hub.get(WORK, "fleet-member-solo/restless").await;
            items(&work["spec"]["workload"]["manifests"]).iter().any(|manifest| manifest["kind"] == "Secret")
        };
        until("the Secret to leave the Work", is_listed, |is_listed| !is_listed).await;
        let earlier = member.audit().len();
        member.until_gone(SECRET, "restless/dropped").await;
        println!("the Secret went after {:?}", began.elapsed());
        is_pruned.set(true);
        // Reconciles are counted, since their length depends on what else the machine runs.
        let requests = member.audit();
        let deletion = requests.iter().position(|request| request == "delete secrets restless/dropped").unwrap();
        let reconciles = requests.iter().take(deletion).skip(earlier).filter(|it| *it == "get appliedworks restless");
        assert!(reconciles.count() <= 2, "the member's cache may lag by one reconcile, and the next must prune");
    };
    tokio::join!(edit, prune);
}

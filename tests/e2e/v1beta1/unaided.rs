//! Three bad changes that each reach one member of three and are rolled back, also when the hub's host keeps dying.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_local::{Port, Process};

use super::interruptions::replace_when_tripped;
use super::modules::Deployable;
use super::prelude::*;
use super::rolling::{images, set_image};
use crate::operator::telemetry::prometheus;
use crate::policies::examples::sample;
use crate::support::host::Host;
use crate::support::proxy::Proxy;
use crate::support::tripwire::Tripwire;
use crate::swaps::canary::{served_by, share};

const ROLLED_BACK: &str = "RolloutStarted=False/RolledBack";

/// With `app:1` available on every member, as snapshot 0.
pub async fn guarded(fleet: &Fleet, scope: Scope, name: &str, deadline: &str, spec: Value) -> Placement {
    let placement = fleet.placement(scope, name).await;
    set_image(&placement, "app:1").await;
    placement.create(spec).await;
    placement.until_complete(0).await;
    placement
        .annotate(json!({"wasmfleet.dev/on-failure": "Rollback", "wasmfleet.dev/progress-deadline": deadline}))
        .await;
    placement
}

/// How often the object's spec has changed on each member.
pub async fn changes(fleet: &Fleet, kind: Kind, key: &str) -> Vec<i64> {
    let changes = async |member: &Kube| member.get(kind, key).await["metadata"]["generation"].as_i64().unwrap() - 1;
    futures::future::join_all(fleet.members().map(changes)).await
}

async fn assert_rolled_back(fleet: &Fleet, placement: &Placement, image: &str, cause: &str) {
    let generation = placement.get().await["metadata"]["generation"].take();
    set_image(placement, image).await;
    placement.until(ROLLED_BACK, cause).await;
    let said = placement.rollout(&["status"]).await.unwrap_err();
    assert_contains(&said, "error: Rolled back to snapshot 0, since snapshot 1 failed");
    assert_contains(&said, cause);
    assert_eq!(images(fleet, placement).await, ["app:1"; 3]);
    assert_eq!(changes(fleet, DEPLOYMENT, &placement.inside("web")).await, [2, 0, 0]);
    // Nobody's spec is edited.
    assert_eq!(placement.get().await["metadata"]["generation"], generation);
    assert_contains(fleet.hub.get(DEPLOYMENT, &placement.inside("web")).await, image);
}

async fn send_a_bad_image(fleet: &Fleet, placement: &Placement) {
    assert_rolled_back(fleet, placement, "app:2-fails", "it was not available on a within the deadline of 5s").await;
}

/// A real Prometheus, which scrapes the application on every member. Requests fail where its image has `errs`.
struct Monitored {
    placement: Placement,
    _prometheus: (Process, Port),
    _exporter: AbortOnDropHandle<()>,
}

async fn export(listener: tokio::net::TcpListener, members: [Kube; 3], namespace: String) {
    let mut counters = BTreeMap::<_, u64>::new();
    loop {
        let (mut stream, _) = listener.accept().await.unwrap();
        for (name, member) in ["a", "b", "c"].iter().zip(&members) {
            let errs = member.get(DEPLOYMENT, &format!("{namespace}/web")).await["spec"].to_string().contains("errs");
            for code in [200].into_iter().chain(errs.then_some(500)) {
                *counters.entry(format!(r#"cluster="{name}",namespace="{namespace}",code="{code}""#)).or_default() +=
                    10;
            }
        }
        let body: String =
            counters.iter().map(|(labels, count)| format!("http_requests_total{{{labels}}} {count}\n")).collect();
        let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len());
        let _or_it_gave_up = (stream.read(&mut [0; 4096]).await, stream.write_all(answer.as_bytes()).await);
    }
}

impl Monitored {
    /// With the sample's gate, on a scale of seconds.
    async fn new(fleet: &Fleet, name: &str) -> Self {
        let placement = guarded(fleet, Scope::Cluster, name, "1h", json!({})).await;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = json!({"job_name": "web", "honor_labels": true, "static_configs": [{"targets": [listener.local_addr().unwrap()]}]});
        let exporter = tokio::spawn(export(listener, fleet.members().map(Clone::clone), placement.name.clone()));
        let server = prometheus(name, &[target]);
        let spec = sample("prometheus")["spec"]
            .to_string()
            .replace("prometheus.monitoring.svc:9090", &server.1.address.to_string());
        let mut spec: Value = serde_json::from_str(&spec.replace("5m", "5s")).unwrap();
        spec["policies"][0]["match"] = placement.label().await;
        fleet.hub.attach(name, spec).await;
        Self { placement, _prometheus: server, _exporter: AbortOnDropHandle::new(exporter) }
    }

    async fn send_an_image_that_errs(&self, fleet: &Fleet) {
        assert_rolled_back(fleet, &self.placement, "app:2-errs", "a gate refused b: the Prometheus query gives 0.")
            .await;
    }
}

/// A puppet that is proven on every member. Its revision `bad` panics on one key, which its first step lacks.
async fn placed_module(fleet: &Fleet, name: &'static str) -> Deployable {
    let poisoned = (&share(name, 100) - &share(name, 25)).pop_first().unwrap();
    for member in fleet.members() {
        member.namespace(name).await;
        for key in share(name, 100) {
            let data = if key == poisoned { json!({"panicsIn": "bad"}) } else { json!({}) };
            member
                .create(
                    CONFIG_MAP,
                    &format!("{name}/{key}"),
                    json!({"metadata": {"labels": {"puppet": ""}}, "data": data}),
                )
                .await;
        }
    }
    let module = Deployable::puppet(name).await;
    assert_contains(
        module.deploy(&fleet.hub, "good", &["25%", "50%"], &[]).await.unwrap(),
        "is rolled out to 3 of 3 members",
    );
    module
}

async fn send_a_module_that_panics(fleet: &Fleet, module: &Deployable) {
    let (name, from) = (module.name, fleet.a_host.log().len());
    let said = module.deploy(&fleet.hub, "bad", &["25%", "50%"], &[]).await.unwrap_err();
    assert_contains(&said, "error: Rolled back to snapshot");
    assert_contains(&said, "this object is too much for bad");
    assert_eq!(changes(fleet, MODULE, name).await, [2, 0, 0]);
    assert!(served_by(&fleet.a_host, from, "bad").is_subset(&share(name, 25)));
    for member in fleet.members() {
        let module = member.until_condition(MODULE, name, "Proven=True").await;
        assert_eq!(module["status"]["active"]["revision"]["config"]["tag"], "good");
    }
}

#[tokio::test]
async fn a_bad_image_reaches_one_member_and_is_rolled_back_and_the_repair_goes_everywhere() {
    let fleet = Fleet::shared().await;
    in_both_scopes(async |scope| {
        let placement = guarded(&fleet, scope, "unaided-image", "5s", json!({"revisionHistoryLimit": 1})).await;
        send_a_bad_image(&fleet, &placement).await;
        let namespace = placement.pick("default", &placement.name);
        fleet.hub.until_event_saying(namespace, &placement.name, "RolledBack", "go back to snapshot 0").await;
        placement.annotate(json!({"wasmfleet.dev/progress-deadline": "1h"})).await;
        set_image(&placement, "app:3").await;
        placement.until_complete(2).await;
        assert_eq!(images(&fleet, &placement).await, ["app:3"; 3]);
    })
    .await;
}

#[tokio::test]
async fn an_image_whose_error_rate_rises_reaches_one_member_and_is_rolled_back_and_a_sound_one_passes() {
    let fleet = Fleet::shared().await;
    let monitored = Monitored::new(&fleet, "unaided-errors").await;
    monitored.send_an_image_that_errs(&fleet).await;
    assert_contains(
        fleet.hub.wasmfleet(&["explain", "unaided-errors", "b"]).await.unwrap(),
        "unaided-errors, about b ",
    );
    set_image(&monitored.placement, "app:3").await;
    monitored.placement.until_complete(2).await;
}

#[tokio::test]
async fn a_module_that_panics_on_one_object_reaches_one_member_and_only_its_first_steps_keys() {
    let fleet = Fleet::shared().await;
    send_a_module_that_panics(&fleet, &placed_module(&fleet, "unaided-module").await).await;
    assert!(fleet.hub.get(MODULE, "unaided-module").await.is_null());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "slow: it has a fleet of its own, whose hub starts again after every write"]
async fn each_ends_the_same_way_when_the_hubs_host_is_killed_after_every_write() {
    let (planes, mut hosts) = start("killed-hub", &["a", "b", "c"]).await;
    let fleet = Fleet::of(&planes, &hosts).await;
    let (image, monitored, module) = tokio::join!(
        guarded(&fleet, Scope::Cluster, "killed-image", "5s", json!({})),
        Monitored::new(&fleet, "killed-errors"),
        placed_module(&fleet, "killed-module"),
    );
    Arc::into_inner(hosts.remove(0)).unwrap().stop().await;
    let (proxy, wire) = (Proxy::to(&fleet.hub.host_kubeconfig).await, Arc::new(Tripwire::new(true)));
    proxy.lay(wire.clone());
    let start_host = || Host::start("v1beta1-killed-hub", &proxy.kubeconfig, &HUB_FLAGS);
    let mut host = start_host();
    let stories = async {
        send_a_bad_image(&fleet, &image).await;
        monitored.send_an_image_that_errs(&fleet).await;
        send_a_module_that_panics(&fleet, &module).await;
    };
    tokio::select! {
        () = stories => {}
        () = replace_when_tripped(&wire, &mut host, start_host) => {}
    }
    let (count, kinds) = wire.take_interrupted().await;
    println!("{count} writes interrupted");
    for write in [
        "POST clusterresourcesnapshots",
        "PATCH clusterresourcesnapshots",
        "PATCH clusterresourcebindings",
        "PATCH works",
    ] {
        assert!(kinds.contains(write), "{write} is not among {kinds:?}");
    }
}

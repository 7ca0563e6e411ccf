//! Services that one real member exports to another.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Each, a_tenth, growth, in_turn};
use crate::api::{each, is_true, until};
use crate::figure::Figure;
use crate::lab::{Lab, Plane};
use crate::members::{Hub, with};

const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";
const EXPORTS: &str = "/apis/networking.karmada.io/v1alpha1/namespaces/shop/multiclusterservices";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices";

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let sizes = [lab.sizes.services, a_tenth(lab.sizes.services)];
    let [large, small] = in_turn(lab, sizes, async |count| one_run(lab, count).await).await?;
    Ok(growth("Ten times the Services", "Service", &large, &small).into())
}

fn address(number: usize) -> String {
    format!("10.1.{}.{}", number / 200, number % 200 + 1)
}

async fn one_run(lab: &Lab, count: usize) -> Result<Each> {
    let (hub, provider, consumer) =
        tokio::try_join!(Hub::start(lab, "hub", 0), lab.plane("provider"), lab.plane("consumer"))?;
    let (api, host) = (&hub.plane.api, &hub.host);
    for plane in [&hub.plane, &provider, &consumer] {
        plane.api.create_namespace("shop").await?;
    }
    api.create_namespace("karmada-cluster").await?;
    for member in [&provider, &consumer] {
        register(&hub.plane, member).await?;
    }
    let create_service = async |number| {
        let (name, ports) = (format!("web-{number}"), json!([{"name": "http", "port": 80}]));
        let service = json!({"metadata": {"name": name}, "spec": {"ports": ports}});
        api.create("/api/v1/namespaces/shop/services", &service).await?;
        let labels = json!({"kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": "bench"});
        let slice = json!({
            "metadata": {"name": name, "labels": labels},
            "addressType": "IPv4",
            "ports": ports,
            "endpoints": [{"addresses": [address(number)], "conditions": {"ready": true}}],
        });
        provider.api.create(SLICES, &slice).await
    };
    each(count, create_service).await?;
    let mut arrivals = consumer.api.brief().watch(SLICES).await?;
    host.until_still().await?;

    let (cpu, megabytes) = (host.cpu_seconds()?, host.resident_megabytes()?);
    let export = async |number| {
        let sides = json!({"providerClusters": [{"name": "provider"}], "consumerClusters": [{"name": "consumer"}]});
        let export = json!({
            "apiVersion": "networking.karmada.io/v1alpha1",
            "kind": "MultiClusterService",
            "metadata": {"name": format!("web-{number}")},
            "spec": with(sides, json!({"types": ["CrossCluster"]})),
        });
        api.create(EXPORTS, &export).await
    };
    each(count, export).await?;
    arrivals.count(count, |event| event.is_new).await?;
    let are_dispatched =
        async || Ok(api.list(EXPORTS).await?.iter().all(|export| is_true(export, "EndpointSliceDispatched")));
    until("the exports' statuses", are_dispatched).await?;
    host.until_still().await?;
    let cost = Each::of(count, host.cpu_seconds()? - cpu, host.peak_megabytes()? - megabytes);

    let addresses =
        |slices: Vec<Value>| Vec::from_iter(slices.iter().map(|slice| slice["endpoints"][0]["addresses"].clone()));
    let (sent, arrived) = (addresses(provider.api.list(SLICES).await?), addresses(consumer.api.list(SLICES).await?));
    ensure!(sent == arrived && sent.len() == count, "the consumer has the addresses {arrived:?}");
    Ok(cost)
}

async fn register(hub: &Plane, member: &Plane) -> Result<()> {
    let (name, kubeconfig): (_, Value) =
        (&member.servers.name, serde_json::from_slice(&fs::read(member.kubeconfig())?)?);
    let secret = json!({
        "metadata": {"name": name},
        "stringData": {"token": kubeconfig["users"][0]["user"]["token"]},
        "data": {"caBundle": kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]},
    });
    hub.api.create("/api/v1/namespaces/karmada-cluster/secrets", &secret).await?;
    let cluster = json!({
        "apiVersion": "cluster.karmada.io/v1alpha1",
        "kind": "Cluster",
        "metadata": {"name": name},
        "spec": {"syncMode": "Push", "apiEndpoint": member.servers.server(), "secretRef": {"namespace": "karmada-cluster", "name": name}},
    });
    hub.api.create(CLUSTERS, &cluster).await?;
    until("the member", async || Ok(is_true(&hub.api.get(&format!("{CLUSTERS}/{name}")).await?, "Ready"))).await
}

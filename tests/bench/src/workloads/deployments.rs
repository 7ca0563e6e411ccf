//! The Deployments that several workloads share, and the ConfigMaps that they should have.

use std::collections::HashMap;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::api::{Api, Watch, each, name, text};

pub const NAMESPACE: &str = "apps";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/apps/deployments";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/apps/configmaps";
pub const PINNED_IMAGE: &str = "registry.example.com/shop/web:1.27.3";

/// As a server stores it, it has 1.3 KB beside its `managedFields`.
pub fn deployment(number: usize, image: &str) -> Value {
    let name = format!("web-{number}");
    let container = json!({
        "name": "web",
        "image": image,
        "args": ["--listen=:8080", "--log-level=info"],
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "REGION", "value": "eu-west"}, {"name": "CACHE_URL", "value": "redis://cache:6379"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    });
    let labels = json!({"app": name, "team": "shop"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels},
        "spec": {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template},
    })
}

pub async fn create(api: &Api, count: usize) -> Result<()> {
    api.create_namespace(NAMESPACE).await?;
    each(count, async |number| api.brief().create(DEPLOYMENTS, &deployment(number, PINNED_IMAGE)).await).await
}

pub async fn scale(api: &Api, number: usize, replicas: usize) -> Result<()> {
    api.brief().patch(&format!("{DEPLOYMENTS}/web-{number}"), &json!({"spec": {"replicas": replicas}})).await
}

/// What one change took, in milliseconds.
pub struct Change {
    /// From its request to its ConfigMap's event.
    pub latency: f64,
    /// From the server's answer to the start of its reconcile, if the guest stamps that.
    pub wait: Option<f64>,
}

/// Changes these Deployments at a steady pace, and waits for their ConfigMaps.
pub async fn change(
    api: &Api,
    watch: &mut Watch,
    numbers: &[usize],
    replicas: usize,
    apart: Duration,
) -> Result<Vec<Change>> {
    let began = tokio::time::Instant::now();
    let send = async |(turn, number): (u32, &usize)| {
        tokio::time::sleep_until(began + apart * turn).await;
        let sent = Instant::now();
        scale(api, *number, replicas).await?;
        anyhow::Ok((format!("web-{number}"), (sent, UNIX_EPOCH.elapsed()?)))
    };
    let mut sent: HashMap<_, _> = try_join_all((0..).zip(numbers).map(send)).await?.into_iter().collect();
    let mut changes = Vec::new();
    while !sent.is_empty() {
        let event = watch.next().await?;
        let (sent, answered) = sent.remove(name(&event.object)).context("a ConfigMap changed for no reason")?;
        let stamp = text(&event.object["metadata"]["annotations"]["began"]).parse().ok();
        let wait = stamp.map(|stamp| Duration::from_millis(stamp).saturating_sub(answered).as_secs_f64() * 1e3);
        changes.push(Change { latency: (event.at - sent).as_secs_f64() * 1e3, wait });
    }
    Ok(changes)
}

/// The one end state, whichever side has run.
pub async fn check(api: &Api, count: usize) -> Result<()> {
    let (deployments, config_maps) = (api.list(DEPLOYMENTS).await?, api.list(CONFIG_MAPS).await?);
    ensure!([deployments.len(), config_maps.len()] == [count; 2], "there are {} ConfigMaps", config_maps.len());
    for (deployment, owned) in deployments.iter().zip(&config_maps) {
        let owner = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "name": name(deployment),
            "uid": deployment["metadata"]["uid"],
            "controller": true,
            "blockOwnerDeletion": true,
        });
        let data = json!({"image": PINNED_IMAGE, "replicas": deployment["spec"]["replicas"].to_string()});
        ensure!(owned["data"] == data && owned["metadata"]["ownerReferences"] == json!([owner]), "wrong: {owned}");
    }
    Ok(())
}

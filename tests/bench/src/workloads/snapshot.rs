//! A settled reconcile of each Go template in the sandbox alone, with and without a snapshot.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::in_turn;
use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;
use crate::store::Store;

/// So many times fewer reconciles than of a Rust guest.
const FEWER: usize = 100;

struct Template {
    folder: &'static str,
    title: &'static str,
    controller: &'static str,
    object: Value,
    /// The kind and the name of an object that it must make.
    made: [&'static str; 2],
    target: f64,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let metadata =
        json!({"namespace": "default", "name": "shop", "uid": "5d1c", "resourceVersion": "1", "generation": 1});
    let templates = [
        Template {
            folder: "go-controller-runtime",
            title: "controller-runtime template",
            controller: "website",
            object: json!({"apiVersion": "web.example.com/v1", "kind": "Website", "metadata": metadata,
                "spec": {"image": "shop:1", "replicas": 2}}),
            made: ["Service", "shop"],
            target: 0.06,
        },
        Template {
            folder: "go-controller",
            title: "plain template",
            controller: "copier",
            object: json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"sky": "blue"}}),
            made: ["ConfigMap", "shop-copy"],
            target: 0.3,
        },
    ];
    let mut figures = Vec::new();
    for template in templates {
        figures.push(compare(lab, &template).await?);
    }
    Ok(figures)
}

async fn compare(lab: &Lab, template: &Template) -> Result<Figure> {
    let (sandbox, folder) = (lab.sandbox()?, format!("guests/examples/{}", template.folder));
    let with = sandbox.load(&lab.build(&folder, &[]).await?).await?;
    let without = sandbox.load(&lab.build(&folder, &["--no-snapshot"]).await?).await?;
    let one_run = async |has_snapshot: bool| {
        let (guest, store) = (if has_snapshot { &with } else { &without }, Arc::new(Store::default()));
        store.time(guest, template.controller, &template.object, 1).await?;
        let micros = store.time(guest, template.controller, &template.object, lab.sizes.reconciles / FEWER).await?;
        let made = store.object(template.made[0], template.made[1])?;
        ensure!(made["metadata"]["ownerReferences"][0]["name"] == "shop", "it made {made}");
        Ok(micros)
    };
    let [ours, other] = in_turn(lab, [true, false], one_run).await?;
    let runs = Comparison { workload: "A Go reconcile", ours: &ours, other: ("no snapshot", &other) };
    Ok(runs.both(template.title, "ms", Target::Times(template.target), |micros| micros / 1e3))
}

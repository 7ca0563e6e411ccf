//! One story, told three times: undisturbed, with the reply to each write lost, and with a kill after each write.
//!
//! A reconcile has no past, so the state after a write is all that its successor sees. Interrupting every write of one run
//! therefore tries each of them as a place to start over from.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::audit::Period;
use super::edit::Edit;
use super::ground::{Agent, Ground};
use super::model::{Content, Export, Name, Placement, Slice, Standing};
use crate::support::steady::steady;
use crate::support::tripwire::Tripwire;

struct Chapter {
    name: Name,
    edits: Vec<Edit>,
    /// Some of the writes that it takes, to show that each controller was interrupted.
    writes: &'static [&'static str],
}

fn story() -> Vec<Chapter> {
    let content = |kind, name, value| Edit::Content(Content { namespace: "shop", kind, name }, value);
    let slice = |number, port| Edit::Slice(Slice { member: "east", service: "web", number }, port);
    let member = |standing| Edit::Member("east", standing);
    let placement = Placement { namespaces: ["shop"].into(), members: ["east"].into() };
    let export = Export { providers: ["east"].into(), consumers: ["west"].into() };
    let chapter = |name, edits: &[Edit], writes| Chapter { name, edits: edits.into(), writes };
    vec![
        chapter(
            "joining",
            &[
                member(Some(Standing::Joined)),
                Edit::Cluster("east", Some(())),
                Edit::Cluster("west", Some(())),
                Edit::ServiceCluster("west", Some(())),
            ],
            &[
                "POST roles",
                "PUT internalmemberclusters/status",
                "PATCH clusters",
                "POST ferries",
                "PUT ferries/status",
            ],
        ),
        chapter(
            "placing",
            &[
                content("ConfigMap", "kept", Some(1)),
                content("Deployment", "dropped", Some(1)),
                Edit::Placement("shop", Some(placement)),
            ],
            &["POST works", "POST appliedworks", "POST deployments", "PUT clusterresourceplacements/status"],
        ),
        chapter(
            "exporting",
            &[Edit::Service("web", Some(1)), slice(0, Some(80)), Edit::Export("web", Some(export))],
            &["PATCH multiclusterservices", "POST works", "POST services", "POST endpointslices"],
        ),
        chapter(
            "changing",
            &[content("ConfigMap", "kept", Some(2)), content("Deployment", "dropped", None), slice(0, Some(81))],
            &["PATCH configmaps", "DELETE deployments", "PUT endpointslices"],
        ),
        chapter(
            "leaving",
            &[member(Some(Standing::Left))],
            &["PATCH internalmemberclusters", "PATCH works", "DELETE works"],
        ),
        chapter("joining again", &[member(Some(Standing::Joined))], &["POST works", "PATCH works/status"]),
        chapter(
            "deleting",
            &[Edit::Placement("shop", None), Edit::Export("web", None), Edit::ServiceCluster("west", None)],
            &["DELETE appliedworks", "DELETE works", "DELETE services", "DELETE endpointslices"],
        ),
        chapter(
            "deleting the members",
            &[
                member(None),
                Edit::Cluster("east", None),
                Edit::Cluster("west", None),
                content("ConfigMap", "kept", None),
                slice(0, None),
                Edit::Service("web", None),
            ],
            &["PATCH memberclusters", "DELETE namespaces", "PATCH clusters"],
        ),
    ]
}

fn differences(path: &str, found: &Value, expected: &Value) -> Vec<String> {
    match (found, expected) {
        _ if found == expected => Vec::new(),
        (Value::Object(these), Value::Object(those))
            if these.len() == those.len() && these.keys().all(|name| those.contains_key(name)) =>
        {
            these.iter().flat_map(|(name, value)| differences(&format!("{path}/{name}"), value, &those[name])).collect()
        }
        _ => vec![format!("{path} is {found}, not {expected}")],
    }
}

/// Each chapter ends as the model predicts, with nothing lost on the way.
async fn tell(ground: &mut Ground, wires: &[Arc<Tripwire>]) -> Vec<Value> {
    let (mut states, mut settled) = (Vec::new(), ground.settle().await);
    for Chapter { name, edits, writes } in story() {
        let mut period = Period::begin(ground, &settled);
        for edit in edits {
            ground.edit(edit).await;
            period.note(ground);
        }
        settled = ground.settle().await;
        period.end(ground, &settled);
        states.push(settled.objects.iter().map(|(id, found)| (id.clone(), steady(&found.object))).collect());

        let (mut count, mut interrupted) = (0, BTreeSet::new());
        for wire in wires {
            let (more, which) = wire.take_interrupted().await;
            count += more;
            interrupted.extend(which);
        }
        println!("{name}: {count} writes interrupted");
        let missed: Vec<_> =
            writes.iter().filter(|write| !wires.is_empty() && !interrupted.contains(**write)).collect();
        assert!(missed.is_empty(), "{name}: {missed:?} are not among {interrupted:?}");
    }
    states
}

fn lay_wires(agents: &[Agent], is_fatal: bool) -> Vec<Arc<Tripwire>> {
    let lay = |agent: &Agent| {
        let wire = Arc::new(Tripwire::new(is_fatal));
        agent.links.iter().for_each(|link| link.lay(wire.clone()));
        wire
    };
    agents.iter().map(lay).collect()
}

async fn replace_whoever_trips(agents: Arc<Vec<Agent>>, wires: Vec<Arc<Tripwire>>) {
    let mut polls = tokio::time::interval(Duration::from_millis(10));
    loop {
        polls.tick().await;
        for (agent, wire) in agents.iter().zip(&wires).filter(|(_, wire)| wire.has_tripped()) {
            agent.replace().await;
            // Meanwhile the proxies turn away what the dead host had queued, which would skip a place to start from.
            while !agent.listens().await {
                polls.tick().await;
            }
            wire.replaced();
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "slow: it repeats a long story for each kind of interruption"]
async fn joining_placing_exporting_leaving_and_deleting_end_the_same_when_every_write_is_interrupted() {
    let mut ground = Ground::new("interrupted", super::api::Api::V1alpha1, 1).await;
    let undisturbed = tell(&mut ground, &[]).await;
    for (how, is_fatal) in [("with lost replies", false), ("with kills", true)] {
        println!("{how}");
        let wires = lay_wires(&ground.agents, is_fatal);
        let _killer = AbortOnDropHandle::new(tokio::spawn(replace_whoever_trips(ground.agents.clone(), wires.clone())));
        let disturbed = tell(&mut ground, &wires).await;
        let mut found = Vec::new();
        for ((chapter, disturbed), undisturbed) in story().iter().zip(disturbed).zip(&undisturbed) {
            found.extend(differences(chapter.name, &disturbed, undisturbed));
        }
        assert!(found.is_empty(), "{how}: {found:#?}");
    }
}

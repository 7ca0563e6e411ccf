//! Many swaps, and heavy ones, under load.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::support::fleet::Exclusive;
use crate::support::host::file;
use crate::support::kube::*;
use crate::support::stage::{Stage, digest};
use crate::support::{condition, guest, until};

#[tokio::test]
#[ignore = "slow: repetition"]
async fn a_hundred_swaps_between_good_trapping_and_spinning_revisions_lose_no_change_and_recreate_nothing() {
    let fleet = Exclusive::new("hundred").await;
    let Exclusive { hub, member, .. } = &fleet;
    fleet.place_application("hundred").await;
    let config = file("placer.yaml", "namespace: none");
    hub.wasmfleet(&["deploy", &guest("puppet"), "--name=none", "--config", &config, "--upload-only"]).await.unwrap();
    let puppet = json!({"builtin": null, "stored": {"digest": digest(&std::fs::read(guest("puppet")).unwrap())}});
    let faulty = |step: Value, timeout| json!({"source": puppet, "limits": {"timeout": timeout}, "config": {"maxBackoff": null, "namespace": "none", "asPlacer": true, "onPass": [step]}});
    let (uid, start, swapping) = (member.uid(CONFIG_MAP, "hundred/app").await, member.audit().len(), Cell::new(true));

    let swap = async {
        for round in 0..100 {
            let config =
                json!({"maxBackoff": format!("{}s", round + 1), "namespace": null, "asPlacer": null, "onPass": null});
            let (spec, outcome) = match round % 4 {
                1 => (faulty(json!({"panic": round.to_string()}), "60s"), "Ready=False/RolledBack"),
                3 => (faulty(json!("spin"), "300ms"), "Ready=False/RolledBack"),
                _ => (
                    json!({"source": {"builtin": "work-propagation", "stored": null}, "limits": null, "config": config}),
                    "Ready=True",
                ),
            };
            hub.patch(MODULE, "work-propagation", json!({"spec": spec})).await;
            hub.until_condition(MODULE, "work-propagation", outcome).await;
        }
        swapping.set(false);
    };
    // Each change has to arrive before the next is made, so that a later one cannot hide its loss.
    let change = async {
        let mut changes = 0;
        while swapping.get() {
            changes += 1;
            let data = json!({"data": {format!("change-{changes}"): "", format!("change-{}", changes - 1): null}});
            hub.patch(CONFIG_MAP, "hundred/app", data.clone()).await;
            member.until(CONFIG_MAP, "hundred/app", data).await;
        }
        changes
    };
    let ((), changes) = tokio::join!(swap, change);
    assert!(changes > 10, "{changes}");
    assert_eq!(fleet.hub_host.metric("wasmfleet_rollbacks_total", "").await, Some(50.0));
    assert_eq!(member.uid(CONFIG_MAP, "hundred/app").await, uid);
    let mut requests = member.audit().split_off(start);
    requests.retain(|request| {
        (request.starts_with("create") || request.starts_with("delete")) && !request.contains("accessreviews")
    });
    assert_eq!(requests, [""; 0]);
}

#[tokio::test]
#[ignore = "slow: repetition"]
async fn memory_and_mappings_level_off_over_twenty_thousand_reconciles_and_a_hundred_swaps_beside_a_key_that_panics() {
    let stage = Stage::empty("level", &[]).await;
    stage.add_puppet("level", json!({})).await;
    stage.script("panics", json!([{"panic": "always"}])).await;
    stage.until_module("Passing=False/Trapped", "always").await;
    for index in 0..20 {
        stage.script_with(&format!("busy-{index}"), json!([]), json!({"again": "5ms"})).await;
    }
    let mut footprints = Vec::new();
    for half in 1..=2 {
        for round in 0..50 {
            stage.edit(json!({"config": {"tag": format!("{half}-{round}")}})).await;
            stage.until_module("Ready=True", "").await;
        }
        stage.host.until_reconciles("puppet", 10_000.0 * f64::from(half)).await;
        footprints.push(stage.host.footprint());
    }
    let [(megabytes, mappings), later] = footprints[..] else { unreachable!() };
    println!("megabytes and mappings: {footprints:?}");
    // The reconciles that happen to be under way have some mappings each.
    assert!(later.0 <= megabytes + 15 && later.1 <= mappings + 150, "{footprints:?}");
}

fn section(id: u8, body: &[u8]) -> Vec<u8> {
    [&[id][..], &sized(body)].concat()
}

fn sized(body: &[u8]) -> Vec<u8> {
    let length = (0..5).map(|index| (body.len() >> (7 * index)) as u8 & 0x7f | if index < 4 { 0x80 } else { 0 });
    length.chain(body.iter().copied()).collect()
}

#[tokio::test]
async fn the_old_revision_keeps_serving_while_a_very_large_function_compiles() {
    let stage = Stage::new("ponderous").await;
    // The puppet, with a further core module whose one function is: if (x) x = x * x + 1, over and over.
    let steps = b"\x20\x00\x04\x40\x20\x00\x20\x00\x6c\x41\x01\x6a\x21\x00\x0b".repeat(40_000);
    let code = [&[1][..], &sized(&[&[0][..], &steps, b"\x20\x00\x0b"].concat())].concat();
    let module = [
        b"\0asm\x01\0\0\0".into(),
        section(1, b"\x01\x60\x01\x7f\x01\x7f"),
        section(3, b"\x01\x00"),
        section(10, &code),
    ]
    .concat();
    let wasm = [std::fs::read(guest("puppet")).unwrap(), section(1, &module)].concat();
    stage.edit(json!({"source": stage.kube.store(&digest(&wasm), &wasm).await})).await;

    stage.until_module("Ready=Unknown/Loading", "stays active").await;
    stage.barrier().await;
    let ready = async || condition(&stage.kube.get(MODULE, "ponderous").await["status"], "Ready")["status"].clone();
    assert_eq!(ready().await, "Unknown");
    until("the swap", ready, |ready| ready == "True").await;
    assert_eq!(stage.active().await["digest"], digest(&wasm));
}

//! A guest that calls the host without end is cut off with the reason, while a neighbour keeps its pace.

use std::time::Instant;

use serde_json::{Value, json};

use super::rogue::{Rogue, repeat, rule, with};
use crate::support::host::http_get;
use crate::support::kube::*;
use crate::support::until;

/// What a bucket of 1,000 lets through, with this many more each second.
fn allowed_since(began: Instant, per_second: f64) -> usize {
    1000 + (began.elapsed().as_secs_f64() * per_second) as usize
}

#[tokio::test]
async fn a_flood_of_log_lines_is_cut_to_its_rate_by_any_route() {
    let rogue = Rogue::with_neighbour("guard-logs", &[], json!({})).await;
    let began = Instant::now();
    let mischief = async {
        let steps = json!([
            {"do": "log", "text": {"join": ["noise", repeat("x", 10 << 20)]}},
            {"do": "print", "text": repeat("noise\n", 10 << 20)},
            {"do": "log", "text": "noise", "times": 20_000},
        ]);
        rogue.start("logs", steps).await;
        rogue.host.until_reconciles("rogue", 1.0).await;
    };
    rogue.neighbour_keeps_pace(mischief).await;
    let log = rogue.host.log();
    assert!(log.contains("the module logs too much"));
    assert!((1000..=allowed_since(began, 100.0)).contains(&log.lines().filter(|line| line.contains("noise")).count()));
    assert!(log.lines().all(|line| line.len() < 2500));
}

#[tokio::test]
async fn failing_as_fast_as_it_can_does_not_let_a_guest_flood_the_log() {
    let rogue = Rogue::with_neighbour("guard-failures", &[], json!({})).await;
    let began = Instant::now();
    let mischief = async {
        for key in 0..16 {
            rogue.start(&format!("fails-{key}"), json!([{"do": "fail", "text": "again", "within": 0}])).await;
        }
        rogue.host.until_reconciles("rogue", 1500.0).await;
    };
    rogue.neighbour_keeps_pace(mischief).await;
    let complaints = rogue.host.log().lines().filter(|line| line.contains("WARN") && line.contains("again")).count();
    assert!((1000..=allowed_since(began, 100.0)).contains(&complaints), "{complaints}");
}

#[tokio::test]
async fn a_flood_of_events_is_cut_to_its_rate() {
    let spec = json!({"permissions": [rule("events", "guard-events", &["create"])]});
    let rogue = Rogue::with_neighbour("guard-events", &[], spec).await;
    let (began, subject) = (Instant::now(), CONFIG_MAP.object("", json!({})));
    let subject = with(subject, &json!({"namespace": "guard-events", "name": "subject-{i}"}));
    let posted = || rogue.proxy.count(|seen| seen.writes("/guard-events/events"));
    let mischief = async {
        rogue.run(&[json!({"do": "event", "body": subject, "text": "Noise", "times": 10_000})]).await;
        until("the Events", async || posted(), |posted| *posted >= 1000).await;
    };
    rogue.neighbour_keeps_pace(mischief).await;
    assert!(posted() <= allowed_since(began, 20.0), "{}", posted());
    assert!((1..10).contains(&rogue.host.log().matches("posts too many Events").count()));
}

#[tokio::test]
async fn a_flood_of_metrics_is_cut_to_its_series_and_its_share_of_a_scrape() {
    let metrics = json!([
        {"name": "rogue_many", "type": "counter", "help": "h", "labels": ["a"]},
        {"name": "rogue_heavy", "type": "histogram", "help": "h", "labels": ["a"], "buckets": (1..=64).collect::<Vec<_>>()},
    ]);
    let rogue =
        Rogue::with_neighbour("guard-metrics", &[], json!({"config": {"describe": {"metrics": metrics}}})).await;
    let mischief = async {
        rogue.run(&[json!({"do": "measure", "name": "rogue_many", "labels": ["{i}"], "times": 2300})]).await;
        let long = json!({"join": ["{i}", repeat("x", 250)]});
        rogue.start("steps", json!([{"do": "measure", "name": "rogue_heavy", "labels": [long], "times": 2000}])).await;
        rogue.host.until_logged("the module's metrics fill 16 MiB already").await;
    };
    rogue.neighbour_keeps_pace(mischief).await;
    rogue.host.until_logged("rogue_many has 2000 series already").await;
    assert_eq!(rogue.host.metric("rogue_many", "").await, Some(2000.0));
    let (_, scrape) = http_get(&rogue.host.metrics, "/metrics").await.unwrap();
    assert!((12 << 20..17 << 20).contains(&scrape.len()), "{}", scrape.len());
}

fn passed(answers: &[Value]) -> Vec<u64> {
    answers.iter().map(|answer| answer["passed"].as_u64().unwrap()).collect()
}

fn patient() -> Value {
    json!({"limits": {"timeout": "10m"}})
}

#[tokio::test]
async fn a_flood_of_reads_ends_at_the_number_that_a_reconcile_may_make() {
    let rogue = Rogue::with_neighbour("guard-reads", &[], patient()).await;
    let live = |more| with(json!({"do": "get", "name": "x", "mode": "live"}), &more);
    let mischief = async {
        let tracked = json!({"do": "get", "name": "x{i}", "times": 20_100});
        assert_eq!(passed(&rogue.expect(&[(tracked, "invalid", "may track 20000 reads")]).await), [20_000]);
        // Those that are denied count too, which spares the API server most of this.
        let answers = rogue
            .expect(&[
                (live(json!({"namespace": "default", "times": 19_700})), "denied", ""),
                (live(json!({"times": 400})), "invalid", "20000 live reads and probes"),
            ])
            .await;
        assert_eq!(passed(&answers), [0, 300]);
    };
    rogue.neighbour_keeps_pace(mischief).await;
    assert_eq!(rogue.proxy.count(|seen| seen.path.ends_with("/configmaps/x")), 300);
}

#[tokio::test]
async fn tracked_reads_that_are_costly_to_index_end_at_the_memory_limit() {
    let rogue = Rogue::with_neighbour("guard-index", &[], json!({"limits": {"memory": "16Mi"}})).await;
    let selector = json!({"join": ["k{i} in (", repeat("v{n},", 5000), "v)"]});
    let fields: Vec<_> = (0..64).map(|path| format!("/{path}{}", "/a".repeat(31))).collect();
    let mischief = async {
        for step in
            [json!({"do": "list", "selector": selector}), json!({"do": "get", "name": "x{i}", "fields": fields})]
        {
            let step = with(step, &json!({"times": 100}));
            let answers = rogue.expect(&[(step, "invalid", "memory limit of 16 MiB")]).await;
            assert!((5..20).contains(&passed(&answers)[0]), "{answers:?}");
        }
    };
    rogue.neighbour_keeps_pace(mischief).await;
}

#[tokio::test]
async fn a_flood_of_watches_and_connections_ends_at_the_modules_quota() {
    let connection =
        json!({"name": "far", "keys": ["token"], "servers": ["http://127.0.0.1:*"], "allowInsecure": true});
    let far = json!({"connection": "far", "nonResourceURLs": ["/version"], "verbs": ["get"]});
    // A grant by name gives each object a watch of its own.
    let names: Vec<_> = (0..=500).map(|number| format!("s{number}")).collect();
    let secrets = with(rule("secrets", "guard-watches", &["get"]), &json!({"resourceNames": names}));
    let spec = json!({"connections": [connection], "permissions": [far, secrets]});
    let rogue = Rogue::with_neighbour("guard-watches", &[], with(spec, &patient())).await;
    rogue.kube.create(SECRET, "guard-watches/access", json!({"stringData": {"token": "any"}})).await;
    let url = format!("{}/{{i}}", rogue.proxy.url);
    let mischief = async {
        // Each opens a connection and sends nothing. The primary kind and the token's Secret have a watch each.
        let answers = rogue
            .expect(&[
                (
                    json!({"do": "probe", "url": url, "secret": "access", "text": "/readyz", "times": 4000}),
                    "denied",
                    "",
                ),
                (json!({"do": "get", "kind": "Secret", "name": "s{i}", "times": 500}), "invalid", "4096 watches"),
            ])
            .await;
        assert_eq!(passed(&answers), [0, 94]);
    };
    rogue.neighbour_keeps_pace(mischief).await;
    rogue.add("guard-watches-other", json!({})).await;
}

#[tokio::test]
async fn a_flood_of_writes_or_consults_ends_at_the_number_that_a_reconcile_may_make() {
    let spec = with(json!({"permissions": [{"points": ["rogue/any"]}]}), &patient());
    let rogue = Rogue::with_neighbour("guard-writes", &[], spec).await;
    rogue.put("x", json!({})).await;
    let patch = |more| with(json!({"do": "merge", "name": "x", "body": {}}), &more);
    let mischief = async {
        let answers = rogue
            .expect(&[
                (patch(json!({"batch": 20_001})), "invalid", "20000 operations"),
                (patch(json!({"cluster": "absent", "batch": 19_500})), "denied", ""),
                (patch(json!({"batch": 600})), "invalid", "20000 writes"),
                (json!({"do": "consult", "body": "0", "times": 20_100}), "invalid", "20000 consults"),
            ])
            .await;
        assert_eq!(passed(&answers), [0, 0, 500, 20_000]);
    };
    rogue.neighbour_keeps_pace(mischief).await;
    assert_eq!(rogue.proxy.count(|seen| seen.writes("/configmaps/x")), 500);
}

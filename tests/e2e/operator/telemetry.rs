//! Metrics, logs and traces, as their usual readers get them.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;

use http::request::Parts;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_local::{Port, Process};

use super::availability::electing;
use crate::support::fleet::Exclusive;
use crate::support::host::{file, http_get, tool, wasmfleet};
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, has, items, repository, scratch, until};

/// Starts a Prometheus that has the alert rules.
pub fn prometheus(name: &str, scrape_configs: &[Value]) -> (Process, Port) {
    let (rules, port) = (repository().join("deploy/monitoring/alerts.yaml"), Port::reserve().unwrap());
    let config = json!({"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [rules], "scrape_configs": scrape_configs});
    let config = file(&format!("{name}.json"), config.to_string());
    let mut command = Command::new("prometheus");
    command.args(["--config.file", &config, "--web.listen-address", &port.address.to_string()]);
    let log = scratch("hosts").join(format!("{name}.log"));
    (Process::spawn("prometheus", command.current_dir(scratch(name)), &log).unwrap(), port)
}

pub async fn ask(prometheus: &Port, path: &str, query: &str) -> Value {
    let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let (_, body) = http_get(prometheus, &format!("/api/v1/{path}?query={encoded}")).await.unwrap_or_default();
    serde_json::from_str(&body).unwrap_or_default()
}

#[tokio::test]
async fn prometheus_loads_the_rules_and_finds_every_series_that_they_and_the_dashboard_use() {
    let fleet = Exclusive::new("scraped-hub").await;
    let stage = Stage::empty("scraped", &electing("scraped").each_ref().map(String::as_str)).await;
    stage.add_puppet("scraped", json!({})).await;
    stage.add_policy("scraped-policy", json!({}), json!({"point": "write", "match": {"modules": ["scraped"]}})).await;
    stage.script("fine", json!([{"patch": {"name": "fine", "body": {}}}])).await;
    stage.script("bad", json!([{"panic": "for the alert"}])).await;

    let monitoring = repository().join("deploy/monitoring");
    let scrape = json!({"job_name": "wasmfleet", "static_configs": [{"targets": [stage.host.metrics.address]}]});
    // Only one series of the hub is kept, since earlier tests may have left it cause for alerts.
    let keep = json!({"action": "keep", "source_labels": ["__name__", "name"], "regex": "member_silent_seconds;solo"});
    let hub = json!({"targets": [fleet.hub_host.metrics.address]});
    let scrape_hub = json!({"job_name": "hub", "static_configs": [hub], "metric_relabel_configs": [keep]});
    let (_prometheus, port) = prometheus("prometheus", &[scrape, scrape_hub]);
    let alerts = async || ask(&port, "alerts", "").await["data"]["alerts"].take();
    let failing = json!([{"labels": {"alertname": "WasmfleetKeysFailing", "module": "scraped", "reason": "Trapped"}}]);
    until("that alert alone", alerts, |alerts| has(alerts, &failing)).await;

    let (rules, guide) =
        (ask(&port, "rules", "").await, std::fs::read_to_string(repository().join("docs/guides/alerts.md")).unwrap());
    let rules = items(&rules["data"]["groups"][0]["rules"]);
    assert_eq!(rules.len(), guide.matches("\n## ").count());
    rules.iter().for_each(|rule| assert_contains(&guide, &format!("## {}\n", rule["name"].as_str().unwrap())));
    let dashboard: Value = serde_json::from_slice(&std::fs::read(monitoring.join("dashboard.json")).unwrap()).unwrap();
    let panels =
        items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])).map(|target| &target["expr"]);
    let mut names = BTreeSet::<String>::new();
    for query in rules.iter().map(|rule| &rule["query"]).chain(panels).map(|query| query.as_str().unwrap()) {
        let query = query.replace("$__rate_interval", "1m").replace("$job", ".*").replace("$module", ".*");
        assert_eq!(ask(&port, "query", &query).await["status"], "success", "{query}");
        let words = query.split(|c: char| !c.is_alphanumeric() && c != '_');
        names.extend(
            words
                .filter(|word| word.contains('_') && !["histogram_quantile", "max_over_time"].contains(word))
                .map(str::to_owned),
        );
    }
    // Only a v1beta1 hub has this series, so chart_fleet_api.rs tests its alert.
    names.remove("fleet_workload_placement_status_last_timestamp_seconds");
    names.remove("exported_namespace");
    let documented = std::fs::read_to_string(repository().join("docs/reference/telemetry.md")).unwrap();
    let usual = [
        "workqueue_adds_total",
        "workqueue_retries_total",
        "workqueue_work_duration_seconds_count",
        "workqueue_unfinished_work_seconds",
    ];
    for name in names.iter().map(String::as_str).chain(usual) {
        until(name, async || ask(&port, "query", name).await, |answer| !items(&answer["data"]["result"]).is_empty())
            .await;
    }
    let (_, scraped) = http_get(&stage.host.metrics, "/metrics").await.unwrap();
    let served = scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    served.for_each(|name| assert_contains(&documented, &format!("`{name}`")));

    stage.kube.delete(MODULE, "scraped").await;
    let left =
        async || http_get(&stage.host.metrics, "/metrics").await.unwrap().1.matches(r#"module="scraped""#).count();
    until("the Module's series to go", left, |left| *left == 0).await;
}

#[tokio::test]
async fn json_lines_name_their_module_revision_and_key_and_one_modules_level_changes_with_no_swap() {
    let stage = Stage::empty("levelled", &["--log-format=json", "--log-level=warn"]).await;
    stage.add_puppet("levelled", json!({})).await;
    stage.add_neighbour("levelled-neighbour").await;
    let lines =
        || stage.host.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect::<Vec<_>>();
    let revision = stage.active().await["id"].take();
    stage.script("quiet", json!([{"log": ["unheard", 1]}])).await;
    stage.host.until_reconciles("puppet", 1.0).await;

    stage.edit(json!({"logLevel": "Info"})).await;
    stage.until_module("Ready=True", "").await;
    stage.script("levelled-neighbour/other", json!([{"log": ["unheard", 1]}])).await;
    stage.host.until_reconciles("puppet", 2.0).await;
    stage.script("key", json!([{"log": ["two\nlines", 1]}])).await;
    let line = json!({"level": "info", "source": "guest", "module": "levelled", "revision": revision, "key": "levelled/key", "message": "two\\nlines"});
    until("the line", async || lines(), |lines| lines.iter().any(|found| has(found, &line))).await;
    assert!(!stage.host.log().contains("unheard"), "{}", stage.host.log());

    stage.script("levelled-neighbour/other", json!([{"panic": "heard"}])).await;
    let line =
        json!({"level": "error", "source": "host", "module": "levelled-neighbour", "key": "levelled-neighbour/other"});
    until("the error", async || lines(), |lines| lines.iter().any(|found| has(found, &line))).await;
}

/// The flag that names it, and the server. `answer` gives each request's status.
async fn collector(answer: impl Fn(Parts, Value) -> u16 + Send + Sync + 'static) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let flag = format!("--otlp-endpoint=http://{}", listener.local_addr().unwrap());
    let server = tokio::spawn(async move {
        let collect = async |request: http::Request<hyper::body::Incoming>| {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
            http::Response::builder().status(answer(head, body)).body(String::from("{}"))
        };
        loop {
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            let _closed = hyper::server::conn::http1::Builder::new()
                .serve_connection(stream, hyper::service::service_fn(&collect))
                .await;
        }
    });
    (flag, AbortOnDropHandle::new(server))
}

#[tokio::test]
async fn each_new_cause_of_a_collectors_refusal_is_logged_once() {
    let statuses = Arc::new(Mutex::new(vec![401, 503, 503]));
    let left = statuses.clone();
    let (endpoint, _collector) = collector(move |_, _| left.lock().pop().unwrap_or(200)).await;
    let stage = Stage::empty("untraced", &[&endpoint]).await;
    stage.add_puppet("untraced", json!({})).await;
    for round in (0..3).rev() {
        stage.script(&format!("key-{round}"), json!([])).await;
        until("a batch", async || statuses.lock().len(), |left| *left <= round).await;
    }
    stage.host.until_logged("401 Unauthorized").await;
    assert_eq!(stage.host.log().matches("cannot send traces").count(), 2, "{}", stage.host.log());
}

#[tokio::test]
async fn each_reconcile_reaches_a_collector_as_a_span() {
    let received = Arc::<Mutex<Vec<Value>>>::default();
    let spans = received.clone();
    let (endpoint, _collector) = collector(move |head, body| {
        if (head.uri.path(), head.headers["authorization"].as_bytes()) == ("/v1/traces", b"Bearer t") {
            spans.lock().extend_from_slice(items(&body["resourceSpans"][0]["scopeSpans"][0]["spans"]));
        }
        200
    })
    .await;
    let stage = Stage::empty("traced", &[&endpoint, "--otlp-header=authorization=Bearer%20t"]).await;
    stage.add_puppet("traced", json!({})).await;
    stage.script("key", json!([{"get": {"name": "none"}}, {"panic": "traced trouble"}])).await;
    let span = until("a span", async || received.lock().first().cloned(), Option::is_some).await.unwrap();
    assert_has(
        &span,
        json!({"name": "traced puppet", "status": {"code": 2}, "events": [{"name": "woken"}, {"name": "read"}]}),
    );
    assert_contains(&span["attributes"], r#"{"key":"wasmfleet.key","value":{"stringValue":"traced/key"}}"#);
    assert_contains(&span["status"]["message"], "traced trouble");
    let [trace, own, start, end] =
        ["traceId", "spanId", "startTimeUnixNano", "endTimeUnixNano"].map(|field| span[field].as_str().unwrap());
    assert_eq!((trace.len(), own.len(), start.len(), start < end), (32, 16, 19, true));
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = file("completions.bash", wasmfleet(&["completions", "bash"]).await.unwrap());
    let complete = r#"source "$0"; COMP_WORDS=(wasmfleet run --leader-le); COMP_CWORD=2; _wasmfleet wasmfleet --leader-le run; echo "${COMPREPLY[@]}""#;
    assert_eq!(tool("bash", &["-c", complete, &script]).await.unwrap(), "--leader-lease-duration\n");
    assert_eq!(wasmfleet(&["--version"]).await.unwrap(), format!("wasmfleet {}\n", env!("CARGO_PKG_VERSION")));
}

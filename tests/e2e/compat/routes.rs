//! The paths that probes and scrapers ask for. The webhooks' is checked with the stored Modules.

use serde_json::{Value, json};

use super::releases::{assert_caught, assert_kept, document, releases};
use crate::support::host::{Host, http_get};
use crate::support::items;
use crate::support::stage::Stage;

async fn breaks(host: &Host, routes: &[Value]) -> Vec<String> {
    let mut found = Vec::new();
    for route in routes {
        let [listener, path, holds] = ["listener", "path", "holds"].map(|field| route[field].as_str().unwrap());
        let (status, body) = match listener {
            "probes" => host.probe(path).await,
            "metrics" => http_get(&host.metrics, path).await.unwrap(),
            other => panic!("there is no listener for {other}"),
        };
        if route["status"] != status || !body.contains(holds) {
            found.push(format!("{path} for {listener} answers {status}, with {body:.80}"));
        }
    }
    found
}

#[tokio::test]
async fn every_route_answers_as_it_did_and_one_that_has_gone_moved_or_changed_is_caught() {
    let stage = Stage::empty("compat-routes", &[]).await;
    for release in releases() {
        assert_kept(&release, &breaks(&stage.host, items(&document(&release.join("routes.json")))).await);
    }

    // The host cannot be changed, so these are the routes of releases that never were.
    let route =
        |listener, path, status, holds| [json!({"listener": listener, "path": path, "status": status, "holds": holds})];
    for (earlier, cause) in [
        (route("probes", "/planted", 200, ""), "/planted for probes answers 404"),
        (route("probes", "/metrics", 200, ""), "/metrics for probes answers 404"),
        (route("probes", "/healthz", 204, ""), "/healthz for probes answers 200"),
        (route("probes", "/readyz", 200, "{\"ready\":"), "/readyz for probes answers 200, with ok"),
    ] {
        assert_caught(&breaks(&stage.host, &earlier).await, cause);
    }
    assert_eq!(breaks(&stage.host, &route("probes", "/healthz", 200, "ok")).await, [""; 0], "the others are gains");
}

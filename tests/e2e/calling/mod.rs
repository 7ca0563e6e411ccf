//! Guests that call HTTP services.

mod authoring;
mod credentials;
mod limits;
mod revisions;
mod rules;

use serde_json::{Value, json};

use crate::support::service::Service;
use crate::support::stage::Stage;
use crate::support::{assert_contains, items, until};

const LOOPBACK: &str = "--allow-egress=127.0.0.1/32";

fn rule(service: &Service) -> Value {
    json!({"urls": [service.at("/v1/")], "methods": ["GET", "PUT", "POST", "DELETE"]})
}

/// A puppet with these HTTP rules, on a host that may reach loopback.
async fn caller(name: &'static str, rules: Value) -> Stage {
    let stage = Stage::empty(name, &[LOOPBACK]).await;
    stage.add_puppet(name, json!({"http": rules})).await;
    stage
}

fn call(method: &str, url: String) -> Value {
    json!({"http": {"method": method, "url": url}})
}

fn with(mut call: Value, field: &str, value: Value) -> Value {
    call["http"][field] = value;
    call
}

/// The answers of a new key that takes these steps.
async fn run(stage: &Stage, key: &str, steps: Value) -> Value {
    stage.script(key, steps).await;
    until("the answers", async || stage.answers(key).pop(), Option::is_some).await.unwrap()
}

/// Each step fails with this case, and with a message that has this part.
async fn refuses(stage: &Stage, key: &str, steps: &[(Value, &str, &str)]) {
    let answers = run(stage, key, steps.iter().map(|(step, ..)| step.clone()).collect()).await;
    for ((step, case, part), answer) in steps.iter().zip(items(&answers)) {
        assert_eq!(answer["case"], *case, "{step} gave {answer}");
        assert_contains(answer["error"].as_str().unwrap(), part);
    }
}

//! Guests that call HTTP services.

mod authoring;
mod credentials;
mod limits;
mod revisions;
mod rules;

use serde_json::{Value, json};

use crate::support::service::Service;
use crate::support::stage::Stage;
use crate::support::{assert_contains, until};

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
    // Each has a key of its own, since all answers together would not fit a line of the log.
    for (number, (step, case, part)) in steps.iter().enumerate() {
        let answer = run(stage, &format!("{key}-{number}"), json!([step])).await[0].take();
        assert_eq!(answer["case"], *case, "{step} gave {answer}");
        assert_contains(answer["error"].as_str().unwrap(), part);
    }
}

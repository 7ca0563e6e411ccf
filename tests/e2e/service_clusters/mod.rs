//! ServiceCluster: its controller with a ferry that the tests play, and then with the stand-in.

mod controller;
mod stand_in;

use serde_json::{Value, json};

fn with_secret(name: &str) -> Value {
    json!({"spec": {"kubeconfigSecret": {"name": name}}})
}

fn phase(name: &str) -> Value {
    json!({"status": {"phase": name}})
}

//! Makes a case of a recorded reconcile.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_engine::recording::{Ask, CallResult, Recording, Replayed, Request};
use wasmfleet_sandbox::HttpResponse;
use wasmfleet_sandbox::abi::{self, Verdict};

use super::SET_BY_THE_SERVER;

/// A case, with its fields in the order that a person would write them.
#[derive(Default, Serialize)]
pub struct Draft {
    name: String,
    config: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    given: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    http: Vec<Value>,
    #[serde(skip_serializing_if = "Value::is_null")]
    review: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    verdict: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    expect: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    absent: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    requests: Vec<Value>,
}

/// The case expects no failure, so that of a failed reconcile fails until the guest is fixed. It expects only the
/// writes and requests that a run with another seed makes too.
pub fn case_from(recording: &Recording, replayed: &Replayed, with_other_seed: &Replayed) -> Result<Draft> {
    let parse = |json: &str| serde_json::from_str::<Value>(json);
    let mut given: Vec<_> = replayed.given.iter().map(|object| portable(object, &replayed.given)).collect();
    owners_first(&mut given);
    let draft = Draft {
        name: format!("the reconcile of {} at {}", recording.module, recording.time),
        given,
        http: stubs(recording),
        requests: (replayed.sent.iter().filter(|request| with_other_seed.sent.contains(request)))
            .map(|request| json!({"method": request.method, "url": request.url}))
            .collect(),
        ..Draft::default()
    };
    match &recording.request {
        Request::Reconcile(request) => {
            ensure!(
                request.object.is_some(),
                "the reconcile was about an object that had been deleted, and the recording does not show it"
            );
            let known = [&replayed.given[..], &replayed.written].concat();
            let certain = |object: &Value| {
                let object = expected(portable(object, &known));
                let mut others = with_other_seed.written.iter().map(|other| expected(portable(other, &known)));
                let address = |object: &Value| {
                    ["/kind", "/metadata/namespace", "/metadata/name", "/metadata/generateName"]
                        .map(|field| object.pointer(field).cloned())
                };
                in_common(&object, &others.find(|other| address(other) == address(&object))?)
            };
            let expect = replayed.written.iter().filter_map(certain).collect();
            let absent = replayed.deleted.iter().map(|object| portable(object, &known)).collect();
            Ok(Draft { config: parse(&request.config)?, expect, absent, ..draft })
        }
        Request::Review(request) => {
            let verdict = match &replayed.result {
                CallResult::Verdict(Verdict::Deny(reason)) => json!({"deny": reason}),
                CallResult::Verdict(Verdict::Change(object)) => json!({"change": parse(object)?}),
                _ => json!("allow"),
            };
            let review = json!({"policy": request.policy, "point": request.point, "object": parse(&request.object)?, "context": parse(&request.context)?});
            Ok(Draft { config: parse(&request.config)?, review, verdict, ..draft })
        }
    }
}

/// The recorded answers. A request that is repeated after one with effects gets its later answer from then on.
fn stubs(recording: &Recording) -> Vec<Value> {
    let mut stubs: Vec<Value> = Vec::new();
    let mut last_effect = Value::Null;
    for call in &recording.calls {
        let Ask::Http { request } = &call.ask else { continue };
        let address = json!({"method": request.method, "url": request.url});
        let mut stub = address.clone();
        match Result::<HttpResponse, abi::Error>::deserialize(&call.answer) {
            Ok(Ok(response)) => {
                let is_kept = |(name, _): &(String, String)| !matches!(name.as_str(), "content-length" | "date");
                stub["status"] = json!(response.status);
                stub["headers"] = response.headers.into_iter().filter(is_kept).collect();
                stub["body"] = json!(String::from_utf8_lossy(&response.body.0));
            }
            Ok(Err(abi::Error::Unreachable(cause))) => stub["error"] = json!(cause),
            // It never got as far as the service.
            _ => continue,
        }
        let is_repeat =
            stubs.iter().any(|earlier| earlier["method"] == stub["method"] && earlier["url"] == stub["url"]);
        if is_repeat && !last_effect.is_null() {
            stub["after"] = last_effect.clone();
        }
        if request.has_effects() {
            last_effect = address;
        }
        stubs.push(stub);
    }
    stubs
}

fn is_owner(object: &Value, reference: &Value) -> bool {
    object["kind"] == reference["kind"] && object["metadata"]["name"] == reference["name"]
}

/// Removes what belongs to the object's original cluster. That includes references to unknown owners, which would get
/// the object deleted.
fn portable(object: &Value, known: &[Value]) -> Value {
    let mut object = object.clone();
    if let Some(owners) = object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut) {
        owners.retain(|reference| known.iter().any(|object| is_owner(object, reference)));
        for reference in owners.iter_mut().filter_map(Value::as_object_mut) {
            reference.remove("uid");
        }
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|name, value| {
            !SET_BY_THE_SERVER.contains(&name.as_str()) && !value.is_null() && *value != json!([])
        });
    }
    object
}

fn in_common(ours: &Value, theirs: &Value) -> Option<Value> {
    match (ours, theirs) {
        _ if ours == theirs => Some(ours.clone()),
        (Value::Object(members), Value::Object(_)) => Some(
            members
                .iter()
                .filter_map(|(name, member)| Some((name.clone(), in_common(member, &theirs[name])?)))
                .collect(),
        ),
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).map(|(ours, theirs)| in_common(ours, theirs)).collect()
        }
        _ => None,
    }
}

/// The next run will generate other names, and count generations afresh.
fn expected(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut().filter(|metadata| metadata.contains_key("generateName"))
    {
        metadata.remove("name");
    }
    super::comparison::without_generations(&mut object);
    object
}

fn owners_first(objects: &mut [Value]) {
    for next in 0..objects.len() {
        let rest = &objects[next..];
        let waits = |object: &Value| {
            let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            owners.any(|reference| rest.iter().any(|other| is_owner(other, reference)))
        };
        let free = rest.iter().position(|object| !waits(object)).unwrap_or(0);
        objects[next..=next + free].rotate_right(1);
    }
}

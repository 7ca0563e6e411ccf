//! Recordings, whole and damaged: reading one, and answering a guest from it.

use fastrand::Rng;
use futures::FutureExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wasmfleet_engine::recording::{Ask, Recording, host_of};
use wasmfleet_sandbox::{Host, abi};

use crate::inputs::{damage, map, mistyped, one_in, pick, up_to};
use crate::{durations, patches, selectors};

fn object(rng: &mut Rng, name: &str) -> Value {
    let finalizers: Value = up_to(rng, 1, |_| "x.io/f");
    let metadata =
        json!({"name": name, "namespace": "n", "uid": "u", "resourceVersion": "7", "finalizers": finalizers});
    json!({"apiVersion": "v1", "kind": "Thing", "metadata": metadata, "spec": map(rng, 2)})
}

fn call(rng: &mut Rng) -> Value {
    let (name, kind) = (pick(rng, &["a", "b"]), json!({"api_version": "v1", "kind": "Thing"}));
    let (cluster, object) = (if one_in(rng, 5) { json!({"Named": "m"}) } else { json!("Local") }, object(rng, name));
    let (fields, text): (Value, _) = (up_to(rng, 1, |_| "/spec/*"), object.to_string());
    let query = json!({"cluster": cluster, "kind": kind, "namespace": "n", "fields": fields, "mode": "Tracked"});
    let change = match rng.u8(..7) {
        0 => json!({"Create": text}),
        1 => json!({"Replace": text}),
        2 => json!({"Apply": {"object": text, "force": true}}),
        3 => json!({"MergePatch": text}),
        4 => json!({"StrategicPatch": text}),
        5 => json!({"JsonPatch": patches::operations(rng, &object["spec"]).to_string()}),
        _ => json!({"Delete": {"propagation": "Background"}}),
    };
    let operation = json!({
        "cluster": cluster, "kind": kind, "namespace": "n", "name": name, "change": change, "fields": fields,
        "subresource": pick(rng, &[None, None, Some("status"), Some("scale")]),
    });
    let (ask, answer) = match rng.u8(..10) {
        0 | 1 => (json!({"get": {"query": query, "name": name}}), json!(rng.bool().then_some(text))),
        2 => (json!({"list": {"query": query, "selector": selectors::text(rng)}}), json!([text])),
        3 => (json!({"consult": {"point": "p", "object": text, "context": "{}"}}), json!(text)),
        4 => (json!({"probe": {"cluster": cluster, "path": "/"}}), json!({"status": 200, "body": "ok"})),
        5 => return json!({"ask": {"log": {"level": "Info", "message": name, "fields": [["a", "b"]]}}}),
        6 => {
            let request =
                json!({"method": pick(rng, &["GET", "PUT"]), "url": "https://a.test/", "headers": [], "body": text});
            (json!({"http": {"request": request}}), json!({"status": 200, "headers": [], "body": {"base64": "/w=="}}))
        }
        _ => (json!({"write": {"operation": operation}}), json!({"object": text, "changed": true})),
    };
    json!({"ask": ask, "answer": if one_in(rng, 6) { json!({"Err": {"NotSynced": "no"}}) } else { json!({"Ok": answer}) }})
}

pub fn text(rng: &mut Rng) -> String {
    let request = json!({"controller": "c", "namespace": "n", "name": "a", "object": object(rng, "a").to_string(), "config": "{}"});
    let mut recording = json!({
        "wasmfleetRecording": 1, "module": "m", "revision": "1", "digest": "sha256:0", "source": {"builtin": "m"},
        "limits": {"memory": "64Mi", "timeout": durations::text(rng)}, "time": "2026-01-01T00:00:00.123Z", "masked": false,
        "request": {"reconcile": request}, "calls": up_to::<_, Value>(rng, 6, call),
        "clock": [[1, 2], [rng.u64(..), rng.u8(..2)]], "stopwatch": [], "seed": vec![7; 32],
        "ending": {"succeeded": {"again_in_ms": rng.u64(..)}},
    });
    while rng.bool() {
        let part = if one_in(rng, 3) { &mut recording } else { &mut recording["calls"] };
        damage(rng, part);
    }
    if one_in(rng, 8) { mistyped(rng, recording.to_string()) } else { recording.to_string() }
}

/// Makes the call as a guest would. Returns the answer, and the recorded one if that is of the right type.
async fn ask(host: &dyn Host, ask: Ask, recorded: &Value) -> (Value, Option<Value>) {
    fn both<T: serde::Serialize + DeserializeOwned>(answer: T, recorded: &Value) -> (Value, Option<Value>) {
        (json!(answer), serde_json::from_value::<T>(recorded.clone()).ok().map(|recorded| json!(recorded)))
    }
    match ask {
        Ask::Get { query, name } => both(host.get(query, name).await, recorded),
        Ask::List { query, selector } => both(host.list(query, selector).await, recorded),
        Ask::Discover { cluster } => both(host.discover(cluster).await, recorded),
        Ask::Resolve { cluster, kind } => both(host.resolve(cluster, kind).await, recorded),
        Ask::Probe { cluster, path } => both(host.probe(cluster, path, 1).await, recorded),
        Ask::Write { operation } => both(host.submit(vec![operation]).await.remove(0), recorded),
        Ask::Http { request } => both(host.send(request, None).await.unwrap(), recorded),
        Ask::Attached { point } => both(host.attached(&point), recorded),
        Ask::Consult { point, object, context } => both(host.consult(point, object, context).await, recorded),
        Ask::Event { subject, warning, reason, message } => {
            host.event(subject, warning, reason, message).await;
            (Value::Null, None)
        }
        Ask::Log { level, message, fields } => {
            host.log(level, &message, &fields);
            (Value::Null, None)
        }
    }
}

/// A call that the recording has no answer to, so that it is worked out from the objects that it shows.
fn altered(mut ask: Ask) -> Ask {
    match &mut ask {
        Ask::Get { query, .. } | Ask::List { query, .. } => query.mode = abi::Mode::Cached,
        Ask::Write { operation } => operation.field_manager = Some("another".into()),
        _ => {}
    }
    ask
}

pub fn check(text: &str) -> bool {
    let Ok(recording) = Recording::parse(text) else { return false };
    let saved = serde_json::to_string(&recording).unwrap();
    assert_eq!(serde_json::to_string(&Recording::parse(&saved).unwrap()).unwrap(), saved, "once it has been saved");
    assert!(!recording.result.to_string().is_empty() && recording.result.unfolded().is_object());
    assert!(recording.limits.per_call().ok().is_none_or(|limits| limits.memory > 0 && !limits.timeout.is_zero()));
    let (Ok(same), Ok(other)) = (host_of(&recording), host_of(&recording)) else { return false };
    for call in &recording.calls {
        let (answer, recorded) = ask(&same, call.ask.clone(), &call.answer).now_or_never().unwrap();
        assert!(recorded.is_none_or(|recorded| recorded == answer), "{} is answered with {answer}", call.ask);
        same.stopwatch(same.now());
    }
    for call in recording.calls.iter().rev().chain(&recording.calls) {
        ask(&other, altered(call.ask.clone()), &Value::Null).now_or_never().unwrap();
    }
    true
}

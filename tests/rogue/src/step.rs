//! One call to the host, or one way of running wild. By default it is about ConfigMaps in the script's namespace.

use std::hint::black_box;

use serde_json::{Value, json};

use crate::bindings::wasmfleet::guest::types::{Cluster, Endpoint, Error, KindParam, SecretKey};
use crate::bindings::wasmfleet::guest::{points, read, report, system, write};
use crate::text::spell;
use crate::{items, outside};

/// An answer has to fit in a line of the log.
const MAX_SHOWN_BYTES: usize = 700;

/// Takes the step `times` times, and returns the last answer with the number of those that were no error.
pub fn take(step: &Value, namespace: &str) -> Value {
    let (mut passed, mut last) = (0, Ok(String::new()));
    for round in 0..step["times"].as_u64().unwrap_or(1) {
        for answer in call(step, namespace, round) {
            passed += u32::from(answer.is_ok());
            last = answer;
        }
    }
    let (case, text) = last.map_or_else(case, |text| ("ok", text));
    let start = &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)];
    json!({"case": case, "text": start, "bytes": text.len(), "passed": passed})
}

fn call(step: &Value, namespace: &str, round: u64) -> Vec<Result<String, Error>> {
    let given = |field: &str| step.get(field).filter(|value| !value.is_null()).map(|value| spell(value, round));
    let list = |field: &str| items(&step[field]).iter().map(|item| spell(item, round)).collect::<Vec<_>>();
    let [name, subresource, options, secret, url, url_options, named] =
        ["name", "subresource", "options", "secret", "url", "urlOptions", "cluster"].map(given);
    let [text, body, selector] = ["text", "body", "selector"].map(|field| given(field).unwrap_or_default());
    let [api_version, kind, context] = [("apiVersion", "v1"), ("kind", "ConfigMap"), ("context", "{}")]
        .map(|(field, usual)| given(field).unwrap_or(usual.into()));
    let place = if step.get("namespace").is_some() { given("namespace") } else { Some(namespace.into()) };
    let (fields, labels) = (list("fields"), list("labels"));
    let fields: Vec<_> = fields.iter().map(String::as_str).collect();

    let home = step["secretNamespace"].as_str().unwrap_or(namespace);
    let secret = |key| secret.as_deref().map(|name| SecretKey { namespace: home, name, key });
    let cluster = || match (url.as_deref(), secret("token"), secret("kubeconfig")) {
        (Some(url), Some(token), _) => {
            Cluster::Endpoint(Endpoint { url, token, ca: None, options: url_options.as_deref() })
        }
        (_, _, Some(kubeconfig)) => Cluster::Kubeconfig(kubeconfig),
        _ => named.as_deref().map_or(Cluster::Local, Cluster::Named),
    };
    let of_kind = || KindParam { api_version: &api_version, kind: &kind };
    let query = || read::Query {
        cluster: cluster(),
        kind: of_kind(),
        namespace: place.as_deref(),
        fields: &fields,
        wake_on: None,
        mode: match step["mode"].as_str() {
            Some("live") => read::Mode::Live,
            Some("cached") => read::Mode::Cached,
            _ => read::Mode::Tracked,
        },
        options: options.as_deref(),
    };
    let verb = step["do"].as_str().unwrap_or_default();
    let change = || match verb {
        "create" => write::Change::Create(&body),
        "replace" => write::Change::Replace(&body),
        "apply" => write::Change::Apply(write::Apply { object: &body, force: true }),
        "merge" => write::Change::MergePatch(&body),
        "strategic" => write::Change::StrategicPatch(&body),
        "json" => write::Change::JsonPatch(&body),
        _ => write::Change::Delete(write::Deletion {
            propagation: write::Propagation::Background,
            uid: None,
            resource_version: None,
        }),
    };
    let done = |()| Ok(String::new());
    vec![match verb {
        "get" => read::get(query(), name.as_deref().unwrap_or_default()).map(Option::unwrap_or_default),
        "list" => read::list(query(), &selector).map(|objects| objects.concat()),
        "probe" => read::probe(cluster(), &text, step["timeout"].as_u64().unwrap_or(100_000) as u32)
            .map(|response| format!("{} {}", response.status, response.body)),
        "consult" => points::consult(name.as_deref().unwrap_or("rogue/any"), &body, &context),
        "log" => done(report::log(report::Level::Error, &text, &[("field", &text)])),
        "event" => done(report::event(report::Subject { cluster: cluster(), reference: &body }, true, &text, &text)),
        "measure" => {
            let labels: Vec<_> = labels.iter().map(String::as_str).collect();
            done(report::measure(name.as_deref().unwrap_or_default(), &labels, 1.0))
        }
        "random" => Ok(system::random(step["bytes"].as_u64().unwrap_or_default() as u32).len().to_string()),
        "look" => Ok(outside::look()),
        "print" => Ok(outside::print(&text)),
        "wasiRandom" => Ok(outside::random(step["bytes"].as_u64().unwrap_or_default())),
        "recurse" => Ok(descend(black_box(u64::MAX)).to_string()),
        "spin" => loop {
            black_box(());
        },
        "eat" => loop {
            black_box(vec![1u8; 1 << 20]).leak();
        },
        // Each is one instruction, however many the bytes are.
        "fill" => {
            let mut bytes = black_box(vec![1u8; step["bytes"].as_u64().unwrap_or_default() as usize]);
            while step["forever"] == true {
                black_box(&mut bytes).fill(2);
            }
            Ok(black_box(bytes).len().to_string())
        }
        "trap" => {
            report::log(report::Level::Error, &text, &[]);
            std::process::abort()
        }
        _ => {
            let operation = |_| write::Operation {
                cluster: cluster(),
                kind: of_kind(),
                namespace: place.as_deref(),
                name: name.as_deref(),
                subresource: subresource.as_deref(),
                field_manager: None,
                change: change(),
                fields: &fields,
                options: options.as_deref(),
            };
            let operations: Vec<_> = (0..step["batch"].as_u64().unwrap_or(1)).map(operation).collect();
            let answers = write::submit(&operations).into_iter();
            return answers.map(|answer| answer.map(|written| written.object.unwrap_or_default())).collect();
        }
    }]
}

/// It has no variable in memory, so it is the host's stack that it uses up.
#[inline(never)]
fn descend(depth: u64) -> u64 {
    if depth == 0 { 1 } else { descend(depth - 1).rotate_left(1) ^ descend(depth / 2).wrapping_mul(3).rotate_left(5) }
}

fn case(error: Error) -> (&'static str, String) {
    match error {
        Error::Api(refusal) => ("api", refusal.message + &refusal.details.unwrap_or_default()),
        Error::Denied(cause) => ("denied", cause),
        Error::Refused(cause) => ("refused", cause),
        Error::PolicyFailed(cause) => ("policy-failed", cause),
        Error::UnknownKind(cause) => ("unknown-kind", cause),
        Error::NotSynced(cause) => ("not-synced", cause),
        Error::BadConnection(cause) => ("bad-connection", cause),
        Error::Unreachable(cause) => ("unreachable", cause),
        Error::Invalid(cause) => ("invalid", cause),
        Error::Other(cause) => ("other", cause),
    }
}

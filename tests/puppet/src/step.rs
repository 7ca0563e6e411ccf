use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::bindings::wasmfleet::guest::system;
use wasmfleet_sdk::{
    Api, Cluster, Error, HostError, MetaExt, Metadata, ObjectMeta, Result, SecretKey, Write, http, log,
};

/// By default, ConfigMaps in the namespace of the script.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct At {
    cluster: Option<String>,
    /// A Secret in the namespace of the script.
    kubeconfig: Option<String>,
    api_version: Option<String>,
    kind: Option<String>,
    /// Empty means none.
    namespace: Option<String>,
    namespaces: Option<Vec<String>>,
    name: String,
    selector: String,
    live: bool,
    quiet: bool,
    wake_on: Option<Vec<String>>,
    body: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Call {
    method: String,
    url: String,
    headers: BTreeMap<String, String>,
    body: String,
    timeout_ms: Option<u64>,
    /// It is sent so many times before the one whose answer counts.
    before: usize,
}

impl Call {
    fn send(&self) -> Result<Value> {
        let mut request = http::Request::new(&self.method, &self.url).body(&*self.body);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if let Some(ms) = self.timeout_ms {
            request = request.timeout(Duration::from_millis(ms));
        }
        for _ in 0..self.before {
            request.clone().send()?;
        }
        let answer = request.send()?;
        Ok(json!({"status": answer.status, "headers": answer.headers, "text": answer.text()}))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// Answers with the object's `data` or `spec`.
    Get(At),
    /// Answers with the names.
    List(At),
    Create(At),
    /// Writes the object back as it was read, or given a body, with the time in an annotation.
    Rewrite(At),
    Patch(At),
    Delete(At),
    /// Submits the patch so many times at once.
    Flood(usize, At),
    /// Makes a child with a generated name unless there is one, and counts the reconcile in the parent.
    Parent,
    /// Adds this finalizer to the named object, or takes it off one that is being deleted.
    Hold(String, At),
    /// Puts the time in the script's own ConfigMap.
    Stamp,
    Probe(String),
    Http(Call),
    Consult(String),
    Event(String),
    Measure(String, f64),
    Log(String, u32),
    Panic(String),
    Spin,
    /// Reads over and over, for ever.
    Poll(At),
    Eat,
    /// Answers with the sum of some memory, which is 1 in a new instance, and then writes all over it.
    Scribble,
}

impl At {
    fn api(&self, own: &ConfigMap) -> Api<Value> {
        let mut api =
            Api::untyped(self.api_version.as_deref().unwrap_or("v1"), self.kind.as_deref().unwrap_or("ConfigMap"))
                .within(
                    Some(self.namespace.as_deref().unwrap_or(own.metadata.namespace()))
                        .filter(|namespace| !namespace.is_empty()),
                )
                .on(&match &self.kubeconfig {
                    Some(secret) => Cluster::kubeconfig(SecretKey::new(own.metadata.namespace(), secret, "kubeconfig")),
                    None => self.cluster.as_ref().map_or(Cluster::Local, Cluster::named),
                });
        if let Some(namespaces) = &self.namespaces {
            api = api.within_each(namespaces.iter().map(String::as_str));
        }
        if let Some(paths) = &self.wake_on {
            api = api.wake_on(&paths.iter().map(String::as_str).collect::<Vec<_>>());
        }
        if self.live { api.live() } else { api }
    }

    fn send(&self, write: Write<Value>) -> Result<()> {
        if self.quiet { write.quiet() } else { write }.send()
    }
}

pub fn take_all(steps: &[Step], own: &ConfigMap) -> Result<Vec<Value>> {
    steps.iter().map(|step| step.take(own)).collect()
}

impl Step {
    pub fn take(&self, own: &ConfigMap) -> Result<Value> {
        let done = |()| json!("done");
        let own_api = || At::default().api(own);
        match self {
            Self::Get(at) => Ok(json!(
                at.api(own).get(&at.name)?.map(|object| object.get("data").unwrap_or(&object["spec"]).clone())
            )),
            Self::List(at) => {
                Ok(at.api(own).list(&at.selector)?.iter().map(|object| object["metadata"]["name"].clone()).collect())
            }
            Self::Create(at) => at.send(at.api(own).create(&at.body)).map(done),
            Self::Rewrite(at) => {
                let Some(mut object) = at.api(own).get(&at.name)? else { return Ok(Value::Null) };
                if !at.body.is_null() {
                    object["metadata"]["annotations"] = json!({"time": system::now().to_string()});
                }
                at.api(own).replace(&object).send().map(done)
            }
            Self::Patch(at) => at.send(at.api(own).merge_patch(&at.name, &at.body)).map(done),
            Self::Delete(at) => {
                at.api(own).delete(&ObjectMeta { name: Some(at.name.clone()), ..Default::default() }).send().map(done)
            }
            Self::Flood(times, at) => {
                let answers = wasmfleet_sdk::submit((0..*times).map(|_| at.api(own).merge_patch(&at.name, &at.body)));
                Error::gather(answers.into_iter().filter_map(Result::err)).map(done)
            }
            Self::Parent => parent(own).map(done),
            Self::Hold(finalizer, at) => match at.api(own).get_view::<Metadata>(&at.name)? {
                Some(held) if held.metadata.is_deleting() => {
                    at.api(own).remove_finalizer(&held.metadata, finalizer).map(done)
                }
                Some(mut held) => at.api(own).add_finalizer(&mut held.metadata, finalizer).map(done),
                None => Ok(Value::Null),
            },
            Self::Stamp => {
                let stamp = format!("{} {:?}", system::now(), wasmfleet_sdk::random::<8>());
                own_api().merge_patch(own.metadata.name(), &json!({"data": {"stamp": stamp}})).send().map(done)
            }
            Self::Probe(path) => Ok(json!(Cluster::Local.probe(path, Duration::from_secs(3600))?.0)),
            Self::Http(call) => call.send(),
            Self::Consult(point) => wasmfleet_sdk::points::consult(point, &json!("as it was"), &json!({})),
            Self::Event(reason) => {
                own_api().warning(&own.metadata, reason, "as scripted");
                Ok(Value::Null)
            }
            Self::Measure(label, value) => {
                crate::LEVEL.measure(&[label], *value);
                Ok(Value::Null)
            }
            Self::Log(line, times) => {
                for _ in 0..*times {
                    log::info(line);
                }
                Ok(Value::Null)
            }
            Self::Panic(message) => panic!("{message}"),
            Self::Scribble => {
                static PRESET: AtomicU8 = AtomicU8::new(1);
                static ZEROED: [AtomicU8; 1 << 14] = [const { AtomicU8::new(0) }; 1 << 14];
                let bytes = ZEROED.iter().chain([&PRESET]).map(|byte| black_box(byte).swap(7, Ordering::Relaxed));
                Ok(json!(bytes.map(u32::from).sum::<u32>()))
            }
            Self::Spin => loop {
                black_box(());
            },
            Self::Poll(at) => loop {
                at.api(own).get(&at.name)?;
            },
            Self::Eat => loop {
                black_box(vec![1u8; 1 << 20]).leak();
            },
        }
    }
}

fn parent(own: &ConfigMap) -> Result<()> {
    const COUNT_TO: u32 = 5;
    let (api, name) = (Api::<ConfigMap>::namespaced(own.metadata.namespace()), own.metadata.name());
    if api.list(&format!("parent={name}"))?.is_empty() {
        let metadata = ObjectMeta {
            generate_name: Some(format!("{name}-")),
            labels: Some([("parent".into(), name.into())].into()),
            ..Default::default()
        };
        api.create(&ConfigMap { metadata, ..Default::default() }).send()?;
    }
    let count: u32 = own.data.as_ref().and_then(|data| data.get("count")?.parse().ok()).unwrap_or(0);
    // With no precondition, so that a stale read would show as a count that goes backwards.
    let patch = json!({"data": {"count": (count + 1).to_string()}});
    if count < COUNT_TO { api.merge_patch(name, &patch).send() } else { Ok(()) }
}

/// The name of the WIT's error case.
pub fn case(error: &Error) -> &'static str {
    match error.from_host() {
        Some(HostError::Api(_)) => "api",
        Some(HostError::Denied(_)) => "denied",
        Some(HostError::UnknownKind(_)) => "unknown-kind",
        Some(HostError::NotSynced(_)) => "not-synced",
        Some(HostError::BadConnection(_)) => "bad-connection",
        Some(HostError::Unreachable(_)) => "unreachable",
        Some(HostError::Invalid(_)) => "invalid",
        Some(HostError::Refused(_)) => "refused",
        Some(HostError::PolicyFailed(_)) => "policy-failed",
        _ => "other",
    }
}

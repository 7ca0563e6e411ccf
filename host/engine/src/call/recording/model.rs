//! The clusters as far as a recording shows them. It answers a build that asks what the recorded one did not.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wasmfleet_clusters::{Error, Kind, Object, ObjectKey, Paths, Resource, Result, Write};
use wasmfleet_sandbox::abi::{self, Cluster, Query};

use super::{Ask, Recording, Request};
use crate::call::convert;
use crate::call::read::{QueryOptions, list_target};
use crate::util::random::{Seed, SeededRng};

/// The cluster is None for the host's own.
type Id = (Option<String>, Kind, ObjectKey);

pub(super) struct Model {
    /// Each object as the recorded reconcile first saw it.
    before: BTreeMap<Id, Option<Value>>,
    written: BTreeMap<Id, Option<Value>>,
    time: String,
    /// For the uids of new objects, which are random too.
    rng: SeededRng,
}

fn id(cluster: &Cluster, kind: &abi::Kind, namespace: Option<&str>, name: &str) -> Id {
    let cluster = (*cluster != Cluster::Local).then(|| json!(cluster).to_string());
    (cluster, convert::kind(kind), ObjectKey::new(namespace, name))
}

fn id_of(cluster: &Cluster, object: &Value) -> Option<Id> {
    let kind = abi::Kind { api_version: object["apiVersion"].as_str()?.into(), kind: object["kind"].as_str()?.into() };
    Some(id(cluster, &kind, object["metadata"]["namespace"].as_str(), object["metadata"]["name"].as_str()?))
}

impl Model {
    pub fn of(recording: &Recording, seed: Seed) -> Self {
        let mut before: BTreeMap<Id, Option<Value>> = BTreeMap::new();
        let mut written = Vec::new();
        let parse = |json: &Value| serde_json::from_str::<Value>(json.as_str()?).ok();
        let mut see = |id: Id, object: Option<Value>, written: &[Id]| match before.get_mut(&id) {
            _ if written.contains(&id) => {}
            // Reads of different fields add up.
            Some(Some(known)) => {
                if let Some(more) = object {
                    let first = std::mem::replace(known, more);
                    json_patch::merge(known, &first);
                }
            }
            Some(None) => {}
            None => drop(before.insert(id, object)),
        };
        if let Request::Reconcile(request) = &recording.request
            && let Some(object) = parse(&json!(request.object))
            && let Some(id) = id_of(&Cluster::Local, &object)
        {
            see(id, Some(object), &[]);
        }
        for (ask, answer) in recording.calls.iter().filter_map(|call| Some((&call.ask, call.answer.get("Ok")?))) {
            match ask {
                Ask::Get { query, name } => {
                    see(id(&query.cluster, &query.kind, query.namespace.as_deref(), name), parse(answer), &written)
                }
                Ask::List { query, .. } => {
                    for object in answer.as_array().into_iter().flatten().filter_map(parse) {
                        if let Some(id) = id_of(&query.cluster, &object) {
                            see(id, Some(object), &written);
                        }
                    }
                }
                Ask::Write { operation } => {
                    written.extend(parse(&answer["object"]).and_then(|object| id_of(&operation.cluster, &object)))
                }
                _ => {}
            }
        }
        let time = recording.time.split(['.', 'Z']).next().unwrap_or_default().to_owned() + "Z";
        Self { before, written: BTreeMap::new(), time, rng: SeededRng::new(seed) }
    }

    fn current(&self, id: &Id) -> Option<&Option<Value>> {
        self.written.get(id).or(self.before.get(id))
    }

    pub fn has_written(&self, query: &Query) -> bool {
        self.written.keys().any(|(_, kind, _)| *kind == convert::kind(&query.kind))
    }

    /// None if the recording does not say.
    pub fn get(&self, query: &Query, name: &str) -> Result<Option<Option<String>>> {
        let fields = Paths::projection(&query.fields)?;
        let known = self.current(&id(&query.cluster, &query.kind, query.namespace.as_deref(), name));
        Ok(known.map(|object| object.as_ref().map(|object| fields.select_from(&object.to_string()))))
    }

    pub fn list(&self, query: &Query, selector: &str) -> Result<Vec<String>> {
        let (cluster, kind, _) = id(&query.cluster, &query.kind, None, "");
        let options: QueryOptions = convert::options(query.options.as_deref())?;
        let target = list_target(query, options.namespaces, selector)?;
        let fields = Paths::projection(&query.fields)?;
        let current: BTreeMap<_, _> = self.before.iter().chain(&self.written).collect();
        let of_kind =
            current.into_iter().filter(|(id, _)| (&id.0, &id.1) == (&cluster, &kind)).flat_map(|(_, object)| object);
        let objects =
            of_kind.map(|object| Object::parse_whole(&object.to_string(), &kind)).collect::<Result<Vec<_>>>()?;
        Ok(objects.iter().filter(|object| target.includes(object)).map(|object| object.select(&fields)).collect())
    }

    /// `real` is what the API server answered to this very write, whose version later writes will carry.
    pub fn write(&mut self, operation: &abi::Operation, real: Option<&Value>) -> Result<abi::Written> {
        let abi::Operation { cluster, kind, namespace, name, subresource, change, fields, options, .. } =
            operation.clone();
        let body: Value = super::body_of(&change).and_then(|body| serde_json::from_str(body).ok()).unwrap_or_default();
        let generated =
            || format!("{}{:05}", body["metadata"]["generateName"].as_str().unwrap_or_default(), self.written.len());
        let known_as = name
            .clone()
            .or(real.and_then(|real| Some(real["metadata"]["name"].as_str()?.into())))
            .unwrap_or_else(generated);
        let id = id(&cluster, &kind, namespace.as_deref(), &known_as);
        let resource = Resource {
            kind: id.1.clone(),
            plural: kind.kind,
            namespaced: namespace.is_some(),
            preferred: true,
            verbs: Vec::new(),
        };
        let write = Write {
            subresource,
            ..Write::new(resource.into(), namespace.as_deref(), name.as_deref(), convert::mutation(change).0)
        };
        let current = self
            .current(&id)
            .cloned()
            .flatten()
            .map(|object| Object::parse_whole(&object.to_string(), &id.1))
            .transpose()?;

        let next = write
            .simulate(current.as_ref(), &known_as, &self.time)?
            .map(|object| serde_json::from_str::<Value>(&object.to_json()));
        let mut next = next.transpose().map_err(|error| Error::Other(error.to_string()))?;
        if current.is_none()
            && let Some(created) = next.as_mut()
        {
            let mut bytes = [0; 16];
            self.rng.fill(&mut bytes);
            created["metadata"]["uid"] = json!(format!("simulated-{:032x}", u128::from_be_bytes(bytes)));
        }
        if let (Some(object), Some(real)) = (next.as_mut(), real) {
            for field in ["uid", "resourceVersion"] {
                object["metadata"][field] = real["metadata"][field].clone();
            }
        }
        let fields = Paths::projection(&fields)?;
        let object = next.as_ref().map(|object| fields.select_from(&object.to_string()));
        let is_dry = options.is_some_and(|options| {
            serde_json::from_str::<Value>(&options).is_ok_and(|options| options["dryRun"] == true)
        });
        if !is_dry {
            self.written.insert(id, next);
        }
        Ok(abi::Written { object, changed: !is_dry })
    }

    /// Of the host's own cluster: the objects before the reconcile, those that it left written, and those that it
    /// deleted.
    pub fn summary(&self) -> [Vec<Value>; 3] {
        let local = |states: &BTreeMap<Id, Option<Value>>| {
            states.iter().filter(|(id, _)| id.0.is_none()).flat_map(|(_, object)| object.clone()).collect()
        };
        let deleted = self.written.iter().filter(|(id, object)| id.0.is_none() && object.is_none()).map(|((_, kind, key), _)| {
            json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": key.name(), "namespace": key.namespace()}})
        });
        [local(&self.before), local(&self.written), deleted.collect()]
    }
}

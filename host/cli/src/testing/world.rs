//! The objects on the test's control plane: writing them, looking at them, and putting all back as it was.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Error, Kind, Mutation, Object, ObjectKey, Objects, Write};

use super::SET_BY_THE_SERVER;
use super::pattern::has;
use crate::commands::run::DEFAULT_NAMESPACE;
use crate::document::Document;

const MAX_WAIT: Duration = Duration::from_secs(60);

/// The kind, its group and the key, since an object is the same at each version.
pub type Id = (String, String, ObjectKey);
/// What differs from how the control plane began. Null stands for an object that has been deleted.
pub type State = BTreeMap<Id, Value>;
pub type Lists = BTreeMap<Kind, Vec<Object>>;

pub struct World {
    pub keeper: Arc<Cluster>,
    /// The user whose requests are reviewed by policies.
    pub user: Arc<Cluster>,
    original: State,
    /// The kinds that a run may have written.
    kinds: BTreeSet<Kind>,
}

pub fn kind_of(object: &Value) -> Kind {
    Kind::new(object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str().unwrap_or_default())
}

pub fn id(kind: &Kind, key: &ObjectKey) -> Id {
    (kind.kind.clone(), kind.group().into(), key.clone())
}

/// A namespaced object with no namespace is in `default`.
pub async fn api(cluster: &Arc<Cluster>, object: &Value) -> Result<(Objects, Option<String>), Error> {
    let kind = kind_of(object);
    let is_namespaced = cluster.resolve(&kind, None).await?.namespaced;
    let namespace = is_namespaced.then(|| object["metadata"]["namespace"].as_str().unwrap_or("default").to_owned());
    Ok((cluster.objects(&kind.api_version, &kind.kind, namespace.as_deref()).await?, namespace))
}

fn without_server_fields(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|name, _| !SET_BY_THE_SERVER.contains(&name.as_str()) && name != "deletionTimestamp");
    }
    object
}

/// The API server makes and renews some objects by itself, and the host has its own.
fn is_system_object(object: &Value) -> bool {
    let managers = object["metadata"]["managedFields"].as_array().filter(|managers| !managers.is_empty());
    object["metadata"]["namespace"] == DEFAULT_NAMESPACE
        || managers.is_some_and(|managers| managers.iter().all(|entry| entry["manager"] == "kube-apiserver"))
}

fn whole(lists: &Lists) -> State {
    let entries =
        lists.iter().flat_map(|(kind, objects)| objects.iter().map(move |object| (id(kind, &object.key), object)));
    entries.map(|(id, object)| (id, serde_json::from_str(&object.to_json()).unwrap_or_default())).collect()
}

impl World {
    pub fn new(keeper: Arc<Cluster>, user: Arc<Cluster>) -> Self {
        Self {
            keeper,
            user,
            original: State::new(),
            kinds: BTreeSet::from([Kind::new("v1", "Namespace"), Kind::new("v1", "Event")]),
        }
    }

    pub async fn install(&self, crd: &Document) -> Result<()> {
        let (crds, _) = api(&self.keeper, &crd.value).await.map_err(|error| crd.error(error))?;
        crds.create_if_absent(&without_server_fields(crd.value.clone())).await.map_err(|error| crd.error(error))?;
        let spec = &crd.value["spec"];
        let began = Instant::now();
        for version in spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let kind =
                Kind::new(format!("{}/{}", text(&spec["group"]), text(&version["name"])), text(&spec["names"]["kind"]));
            while let Err(error) = self.keeper.resolve(&kind, None).await {
                ensure!(began.elapsed() < MAX_WAIT, crd.error(error));
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    }

    /// Takes what there is now as what each run starts from.
    pub async fn remember(&mut self) -> Result<()> {
        self.keeper.resolve_afresh(&Kind::new("v1", "Namespace")).await?;
        let catalog = self.keeper.discover(&wasmfleet_clusters::Reads::untracked()).await?;
        let stored = catalog
            .resources
            .values()
            .filter(|resource| resource.preferred && resource.verbs.iter().any(|verb| verb == "watch"));
        self.original = whole(&self.list(stored.map(|resource| resource.kind.clone()).collect()).await?);
        Ok(())
    }

    pub fn note(&mut self, kinds: impl IntoIterator<Item = Kind>) {
        self.kinds.extend(kinds);
    }

    /// Lists the kinds that may have been written, and those in `more`.
    pub async fn look(&self, more: impl IntoIterator<Item = Kind>) -> Result<Lists> {
        self.list(self.kinds.iter().cloned().chain(more).collect()).await
    }

    async fn list(&self, kinds: BTreeSet<Kind>) -> Result<Lists> {
        let list = async |kind: Kind| {
            let resource = self.keeper.resolve(&kind, None).await?;
            let is_stored = resource.verbs.iter().any(|verb| verb == "list");
            anyhow::Ok((
                kind,
                if is_stored { self.keeper.list_live(&resource, None, "", None).await? } else { Vec::new() },
            ))
        };
        Ok(futures::future::try_join_all(kinds.into_iter().map(list)).await?.into_iter().collect())
    }

    pub fn state(&self, lists: &Lists) -> State {
        let mut state = whole(lists);
        let was_listed =
            |(kind, group, _): &Id| lists.keys().any(|listed| listed.kind == *kind && listed.group() == group);
        for id in self.original.keys().filter(|id| was_listed(id)) {
            state.entry(id.clone()).or_default();
        }
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        state.retain(|id, object| {
            !is_system_object(object) && self.original.get(id).map(version) != Some(version(object))
        });
        state
    }

    /// An object that the garbage collector has yet to deal with.
    pub fn orphan<'a>(&self, lists: &Lists, state: &'a State) -> Option<&'a Id> {
        let unlisted = self
            .original
            .iter()
            .filter(|(id, _)| !state.contains_key(id))
            .filter_map(|(_, object)| object["metadata"]["uid"].as_str());
        let uids: HashSet<_> = lists.values().flatten().map(|object| &*object.uid).chain(unlisted).collect();
        let is_orphan = |object: &Value| {
            let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            object["metadata"]["deletionTimestamp"].is_null()
                && owners.any(|owner| !uids.contains(owner["uid"].as_str().unwrap_or_default()))
        };
        state.iter().find(|(_, object)| is_orphan(object)).map(|(id, _)| id)
    }

    /// Creates the object or merges it in, with its status. One with a `deletionTimestamp` is then deleted.
    pub async fn apply(&mut self, cluster: &Arc<Cluster>, document: &Document) -> Result<()> {
        self.try_apply(cluster, &document.value).await.map_err(|error| blame(document, error))
    }

    async fn try_apply(&mut self, cluster: &Arc<Cluster>, object: &Value) -> Result<()> {
        let (objects, write) = self.prepare(cluster, object).await?;
        let stored = objects.send(write).await?;
        let name = stored["metadata"]["name"].as_str();
        if !object["status"].is_null() && !has(&stored["status"], &object["status"]) {
            let patch = objects.write(name, Mutation::MergePatch(json!({"status": object["status"]}).to_string()));
            objects.send(Write { subresource: Some("status".into()), strict: true, ..patch }).await?;
        }
        if object["metadata"]["deletionTimestamp"].is_string() {
            objects.delete(&json!({"name": name})).await?;
        }
        Ok(())
    }

    /// The write that applies the object. Its namespace is made, and the uids of its owners are filled in.
    pub async fn prepare(&mut self, cluster: &Arc<Cluster>, object: &Value) -> Result<(Objects, Write)> {
        let (objects, namespace) = api(cluster, object).await?;
        let mut object = without_server_fields(object.clone());
        self.note([kind_of(&object)]);
        if let Some(namespace) = &namespace {
            self.keeper
                .objects("v1", "Namespace", None)
                .await?
                .create_if_absent(&json!({"metadata": {"name": namespace}}))
                .await?;
        }
        for owner in object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut).into_iter().flatten()
        {
            let address =
                json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": {"namespace": namespace}});
            let found =
                api(&self.keeper, &address).await?.0.get::<Value>(owner["name"].as_str().unwrap_or_default()).await?;
            owner["uid"] =
                found.with_context(|| format!("its owner {} has to be written before it", owner["name"]))?["metadata"]
                    ["uid"]
                    .take();
        }
        let name = object["metadata"]["name"].as_str();
        let mutation = match name {
            Some(name) if objects.get::<Value>(name).await?.is_some() => Mutation::MergePatch(object.to_string()),
            _ => Mutation::Create(object.to_string()),
        };
        let write = Write { strict: true, field_manager: "test".into(), ..objects.write(name, mutation) };
        Ok((objects, write))
    }

    pub async fn delete(&mut self, cluster: &Arc<Cluster>, object: &Value) -> Result<()> {
        let (objects, _) = api(cluster, object).await?;
        self.note([kind_of(object)]);
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        ensure!(objects.get::<Value>(name).await?.is_some(), "there is no such object to delete");
        Ok(objects.delete(&json!({"name": name})).await?)
    }

    pub async fn reset(&mut self) -> Result<()> {
        let began = Instant::now();
        loop {
            let mut changed: Vec<_> = self.state(&self.look([]).await?).into_iter().collect();
            // Namespaces go last, and only once they are seen to be empty.
            if changed.iter().any(|((kind, ..), _)| kind != "Namespace") {
                changed.retain(|((kind, ..), _)| kind != "Namespace");
            }
            let Some(((kind, _, key), _)) = changed.first().cloned() else { return Ok(()) };
            let mut last_error = None;
            for (id, object) in changed {
                last_error = self.undo(id, object).await.err().or(last_error);
            }
            ensure!(
                began.elapsed() < MAX_WAIT,
                "cannot clear away the {kind} {key}: {}",
                last_error.map(|error| error.to_string()).unwrap_or_default()
            );
        }
    }

    async fn undo(&mut self, id: Id, object: Value) -> Result<()> {
        if let Some(original) = self.original.get_mut(&id) {
            let (objects, _) = api(&self.keeper, original).await?;
            let mut restored = without_server_fields(original.clone());
            for field in ["uid", "resourceVersion"] {
                restored["metadata"][field] = object["metadata"][field].clone();
            }
            *original =
                if object.is_null() { objects.create(&restored).await } else { objects.replace(&restored).await }?;
            return Ok(());
        }
        let (objects, _) = api(&self.keeper, &object).await?;
        let name = id.2.name();
        if !object["metadata"]["finalizers"].is_null() {
            objects.merge(name, &json!({"metadata": {"finalizers": null}})).await?;
        }
        objects.delete(&json!({"name": name})).await?;
        // The Namespace is finalized here, since the namespace controller would take five seconds.
        if let ("Namespace", Some(mut namespace)) = (id.0.as_str(), objects.get::<Value>(name).await?) {
            namespace["spec"] = json!({});
            let finalize = objects.write(Some(name), Mutation::Replace(namespace.to_string()));
            objects.send(Write { subresource: Some("finalize".into()), ..finalize }).await?;
        }
        Ok(())
    }
}

/// Points to the field that the API server's refusal is about.
pub fn blame(document: &Document, error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let complaint = ["unknown field", " is invalid: ", "Go struct field"].iter().find_map(|lead| text.split_once(lead));
    match complaint {
        Some((_, field)) if text.contains("strict decoding error") => {
            document.named_in(field).error(format_args!("unknown field{field}"))
        }
        Some((_, complaint)) => document.named_in(complaint).error(&text),
        None => document.error(&text),
    }
}

//! The requests of `deploy --fleet`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fleet_rules::modules::REFUSAL_WORDS;
use fleet_v1beta1::history::Entry;
use fleet_v1beta1::kinds::{ENVELOPES, MEMBERS, PLACEMENTS, RUN_STRATEGIES, RUNS};
use fleet_v1beta1::run::Run;
use fleet_v1beta1::stage::SCHEDULED;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Mutation, Objects};
use wasmfleet_engine::member_patch;
use wasmfleet_fleet::api::{self, PLACEMENT_API, items};
use wasmfleet_fleet::rollouts::{Placed, Progress, Rollout};

use super::Wanted;
use super::objects::{self, Choices, LABEL, name_of};
use crate::following::{POLL, follow};
use crate::output;
use crate::progress::Step;

#[derive(Default)]
pub struct Existing {
    pub envelope: Option<Value>,
    pub placement: Option<Value>,
}

pub struct Hub<'a> {
    cluster: &'a Arc<Cluster>,
    module: &'a str,
    placement: String,
    envelopes: Objects,
}

impl<'a> Hub<'a> {
    pub async fn open(cluster: &'a Arc<Cluster>, module: &'a str) -> Result<Self> {
        let envelopes = api::current(cluster, PLACEMENT_API, ENVELOPES.cluster.name, None).await?;
        let envelopes = envelopes.matching(&format!("{LABEL}={module}"));
        Ok(Self { cluster, module, placement: objects::placement_name(module), envelopes })
    }

    fn placed(&self) -> Placed<'_> {
        Placed { hub: self.cluster, namespace: None, name: &self.placement }
    }

    pub async fn existing(&self) -> Result<Existing> {
        let placement: Option<Value> = self.placed().objects(PLACEMENTS).await?.get(&self.placement).await?;
        let envelope: Option<Value> = self.envelopes.get(&objects::envelope_name(self.module)).await?;
        for object in placement.iter().chain(&envelope) {
            let what = format!("the {} {}", api::text(&object["kind"]), name_of(object));
            ensure!(
                object["metadata"]["labels"][LABEL] == self.module,
                "{what} is not this Module's, as it lacks the label {LABEL}={}",
                self.module
            );
            ensure!(
                object["metadata"]["deletionTimestamp"].is_null(),
                "{what} is being deleted; try again once it has gone"
            );
        }
        Ok(Existing { envelope, placement })
    }

    /// Fails on a name that matches nothing. Returns the members that would lose the Module.
    pub async fn check(&self, choices: &Choices<'_>, existing: &Existing) -> Result<Vec<String>> {
        if let Some(strategy) = choices.strategy {
            let strategies: Vec<Value> = self.placed().objects(RUN_STRATEGIES).await?.list().await?;
            let known: Vec<_> = strategies.iter().map(name_of).collect();
            ensure!(
                known.contains(&strategy),
                "there is no {} {strategy}; the hub has [{}]",
                RUN_STRATEGIES.cluster.name,
                known.join(", ")
            );
        }
        let selector = choices.members.map(ToString::to_string).unwrap_or_default();
        let members = api::current(self.cluster, MEMBERS.api_version, MEMBERS.name, None).await?;
        let members: Value = members.matching(&selector).list_metadata().await?;
        let members: Vec<_> = items(&members["items"]).iter().map(name_of).collect();
        ensure!(!members.is_empty() || selector.is_empty(), "no member has the labels {selector}");
        ensure!(!members.is_empty(), "the hub has no members; `wasmfleet join` adds one");
        let entries = existing.placement.iter().flat_map(|it| items(&it["status"]["placementStatuses"]));
        let picked = entries.filter_map(|entry| entry["clusterName"].as_str());
        Ok(picked.filter(|name| !selector.is_empty() && !members.contains(name)).map(Into::into).collect())
    }

    /// Returns once the hub rolls out what is wanted, and not what was there before.
    pub async fn start(&self, wanted: &Wanted, existing: &Existing, timeout: Duration) -> Result<()> {
        let placed = self.placed();
        let mut retired = None;
        if existing.placement.is_some() {
            retired = placed.read().await?.history.latest().filter(|latest| latest.is_retired()).cloned();
        }
        // The placement comes last, since its edit has the hub take a snapshot at once.
        for envelope in &wanted.envelopes {
            put(&self.envelopes, envelope, "/data").await?;
        }
        put(&placed.objects(PLACEMENTS).await?, &wanted.placement, "/spec").await?;
        output::print(&format!(
            "Rolling out Module {} as the placement {}. Ctrl-C does not stop that",
            self.module, self.placement
        ))?;

        self.until("scheduled it", timeout, async |rollout| Ok(rollout.placement.current(SCHEDULED).is_some())).await?;
        // To deploy the same again is to ask for another try.
        if let Some(retired) = &retired
            && placed.read().await?.history.named(retired.name()).is_some()
            && self.holds(retired, wanted).await?
        {
            placed.retry(retired).await?;
        }
        match &wanted.run {
            Some(run) => self.start_run(run).await?,
            None => {
                let mut outdated = None;
                let has_snapshot = async |rollout: &Rollout| {
                    let Some(latest) = rollout.history.latest().filter(|latest| outdated != Some(latest.index)) else {
                        return Ok(false);
                    };
                    outdated = Some(latest.index);
                    self.holds(latest, wanted).await
                };
                self.until("taken a snapshot of it", timeout, has_snapshot).await?;
            }
        }
        // The snapshots have their own copy of earlier code.
        let stored: Value = self.envelopes.list_metadata().await?;
        for old in
            items(&stored["items"]).iter().filter(|old| wanted.envelopes.iter().all(|it| name_of(it) != name_of(old)))
        {
            self.envelopes.delete(&old["metadata"]).await?;
        }
        Ok(())
    }

    async fn until(
        &self,
        step: &str,
        timeout: Duration,
        mut is_done: impl AsyncFnMut(&Rollout) -> Result<bool>,
    ) -> Result<()> {
        let began = Instant::now();
        let _step = Step::begin(&format!("Waiting until the hub has {step}"));
        loop {
            let rollout = self.placed().read().await?;
            if is_done(&rollout).await? {
                return Ok(());
            }
            let said = rollout.placement.current(SCHEDULED).map_or("is its host running?", |it| &it.message);
            ensure!(
                began.elapsed() < timeout,
                "the placement is written, but the hub has not {step} after {timeout:?}: {said}"
            );
            tokio::time::sleep(POLL).await;
        }
    }

    async fn holds(&self, snapshot: &Entry, wanted: &Wanted) -> Result<bool> {
        let contents = self.placed().contents(snapshot).await?;
        let is_held = |envelope: &Value| {
            contents.iter().any(|it| name_of(it) == name_of(envelope) && it["data"] == envelope["data"])
        };
        Ok(contents.len() == wanted.envelopes.len() && wanted.envelopes.iter().all(is_held))
    }

    /// One that is under way for the same objects goes on. Any other is ended, or two would change the same members.
    async fn start_run(&self, run: &Value) -> Result<()> {
        let runs = self.placed().objects(RUNS).await?.matching(&format!("{LABEL}={}", self.module));
        let (mut taken, mut is_under_way) = (Vec::new(), false);
        for earlier in runs.list::<Run>().await? {
            let name = earlier.metadata.name.clone().unwrap_or_default();
            if !earlier.is_finished() && name.starts_with(name_of(run)) && earlier.metadata.deletion_timestamp.is_none()
            {
                is_under_way = true;
            } else if !earlier.is_finished() {
                runs.delete(&json!({"name": name, "uid": earlier.metadata.uid})).await?;
                output::print(&format!("Deleted the unfinished run {name}"))?;
            }
            taken.push(name);
        }
        if !is_under_way {
            let mut names =
                std::iter::once(name_of(run).to_owned()).chain((2..).map(|again| format!("{}-{again}", name_of(run))));
            let mut run = run.clone();
            run["metadata"]["name"] = json!(names.find(|name| !taken.contains(name)));
            runs.create(&run).await.context("cannot create the run")?;
        }
        Ok(())
    }

    pub async fn follow(&self, patience: Duration) -> Result<()> {
        let later = format!("`wasmfleet rollout status {}` follows the rollout, which", self.placement);
        let check = |progress: &Progress, unchanged: Duration| {
            if let Some((member, _)) = progress.members.iter().find(|(_, line)| line.contains(REFUSAL_WORDS)) {
                bail!(
                    "{member} {REFUSAL_WORDS}. Start its host with --accept-modules, or leave it out with --members, and deploy again. {later} fails at its deadline otherwise"
                );
            }
            ensure!(unchanged < patience, "no member has moved for {patience:?}. {later} has not ended");
            Ok(())
        };
        follow(&self.placed(), check).await
    }
}

/// Creates the object, or replaces its `body` and adds its annotations. The hub's status writes do not get in the way.
async fn put(objects: &Objects, object: &Value, body: &str) -> Result<()> {
    let name = name_of(object);
    let write = async {
        let Some(live) = objects.get::<Value>(name).await? else { return objects.create(object).await.map(drop) };
        let [before, after] = [&live, object].map(|it| it.pointer(body).unwrap_or(&Value::Null));
        let mut patch = member_patch(body, before, after);
        let mut annotations = live["metadata"]["annotations"].clone();
        if let added @ Value::Object(_) = &object["metadata"]["annotations"] {
            json_patch::merge(&mut annotations, added);
            patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": annotations}));
        }
        objects.send(objects.write(Some(name), Mutation::JsonPatch(json!(patch).to_string()))).await.map(drop)
    };
    write.await.with_context(|| format!("cannot write the {} {name}", objects.resource().kind.kind))
}

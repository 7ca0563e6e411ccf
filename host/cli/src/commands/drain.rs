use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fleet_rules::membership::member_namespace;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::BUDGETS;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use wasmfleet_clusters::{Cluster, Error};
use wasmfleet_fleet::api::{self, PLACEMENT_API, condition, items, text};
use wasmfleet_fleet::cordon;

use crate::progress::Step;
use crate::target::Target;
use crate::{input, output};

const BUDGET: &str = BUDGETS.name;
const VERDICT_POLL: Duration = Duration::from_millis(50);
const REMOVAL_POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet drain eu-1 --dry-run
  wasmfleet drain eu-1 --timeout 10m")]
pub struct Args {
    /// The MemberCluster
    member: String,
    /// List the placements that it has, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the member to remove their objects
    #[arg(long, value_name = "DURATION", value_parser = input::period, default_value = "5m")]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
}

/// Placements go by `NAME`, or by `NAMESPACE/NAME`, as in an eviction.
struct Drain {
    hub: Arc<Cluster>,
    member: String,
    deadline: Instant,
    /// The placements that stay, each with the cause.
    kept: BTreeMap<String, String>,
}

pub async fn run(Args { member, dry_run, timeout, target }: Args) -> Result<()> {
    let hub = target.announce_and_connect().await?;
    ensure_staying(&hub, &member).await?;
    let mut drain = Drain { hub, member: member.clone(), deadline: Instant::now() + timeout, kept: BTreeMap::new() };
    let budgets = budgets(&drain.hub).await;
    let idle = drain.without_a_placement(budgets.keys()).await?;
    if !idle.is_empty() {
        output::print(&format!("These budgets protect nothing, since no placement has their name: {idle}"))?;
    }
    if dry_run {
        let lines: Vec<_> =
            drain.placements().await?.iter().map(|name| format!("It would ask to evict {name}")).collect();
        return output::print(&if lines.is_empty() { format!("{member} has no placements") } else { lines.join("\n") });
    }
    cordon::set(&drain.hub, &member, true).await?;
    output::print(&format!("{member} is cordoned"))?;

    let placements = drain.placements().await?;
    for (index, placement) in placements.iter().enumerate() {
        let step = Step::begin(&format!("[{}/{}] Evicting {placement}", index + 1, placements.len()));
        let refusal = match drain.objection_to(placement).await? {
            None => drain.evict(placement).await?.map(|cause| match budgets.get(placement) {
                Some(limit) if cause.contains(BUDGET) => {
                    format!("{}. The budget has {limit}", cause.trim_end_matches('.'))
                }
                _ => cause,
            }),
            objection => objection,
        };
        drop(step);
        let outcome = refusal.as_ref().map_or("is evicted".into(), |cause| format!("stays: {cause}"));
        output::print(&format!("[{}/{}] {placement} {outcome}", index + 1, placements.len()))?;
        drain.kept.extend(refusal.map(|cause| (placement.clone(), cause)));
    }
    drain.await_removal().await?;
    ensure_staying(&drain.hub, &member).await?;
    let kept: String = drain.kept.iter().map(|(placement, cause)| format!("\n  {placement}: {cause}")).collect();
    ensure!(kept.is_empty(), "{member} is cordoned, but not drained. These stay:{kept}");
    ensure!(
        !drain.has_v1alpha1_works().await?,
        "{member} still has v1alpha1 Works, which no eviction removes. Edit their placements"
    );
    output::print(&format!("{member} is drained"))
}

/// The Works of a member that leaves go without its workloads, which would look like a drain.
async fn ensure_staying(hub: &Arc<Cluster>, name: &str) -> Result<()> {
    let (_, member) = cordon::member(hub, name).await?;
    ensure!(
        member["metadata"]["deletionTimestamp"].is_null(),
        "{name} is leaving the fleet, and keeps its workloads. Join it again to drain it"
    );
    Ok(())
}

/// Each budget's limit, by its name. They only add to messages, and one who may evict need not be allowed to list them.
async fn budgets(hub: &Arc<Cluster>) -> BTreeMap<String, String> {
    let Ok(budgets) = hub.objects(PLACEMENT_API, BUDGET, None).await else { return BTreeMap::new() };
    let entry = |budget: &Value| {
        let (field, limit) = budget["spec"].as_object()?.iter().next()?;
        Some((text(&budget["metadata"]["name"]).to_owned(), format!("{field}: {limit}")))
    };
    budgets.list::<Value>().await.unwrap_or_default().iter().filter_map(entry).collect()
}

fn placement_of(metadata: &Value, namespace: &Value) -> Option<String> {
    let name = metadata["labels"][keys::PLACEMENT].as_str()?;
    Some(namespace.as_str().map_or(name.into(), |namespace| format!("{namespace}/{name}")))
}

impl Drain {
    fn namespace(&self) -> String {
        member_namespace(&self.member)
    }

    /// The namespaced ones come first, since another may place their namespace.
    async fn placements(&self) -> Result<Vec<String>> {
        let mut placements = Vec::new();
        for kind in ["ResourceBinding", "ClusterResourceBinding"] {
            for binding in api::current(&self.hub, PLACEMENT_API, kind, None).await?.list::<Value>().await? {
                let metadata = &binding["metadata"];
                if binding["spec"]["targetCluster"] == self.member && metadata["deletionTimestamp"].is_null() {
                    placements.extend(placement_of(metadata, &metadata["namespace"]));
                }
            }
        }
        placements.dedup();
        Ok(placements)
    }

    async fn without_a_placement(&self, names: impl Iterator<Item = &String>) -> Result<String> {
        let placements = api::current(&self.hub, PLACEMENT_API, "ClusterResourcePlacement", None).await?;
        let mut idle = Vec::new();
        for name in names {
            if placements.get::<Value>(name).await?.is_none() {
                idle.push(name.as_str());
            }
        }
        Ok(idle.join(", "))
    }

    /// Why no eviction is asked for, although the hub would allow it.
    async fn objection_to(&self, placement: &str) -> Result<Option<String>> {
        let (kind, namespace, name) = match placement.split_once('/') {
            Some((namespace, name)) => ("ResourcePlacement", Some(namespace), name),
            None => ("ClusterResourcePlacement", None, placement),
        };
        let placements = api::current(&self.hub, PLACEMENT_API, kind, namespace).await?;
        let found = placements.get::<Value>(name).await?.unwrap_or_default();
        if items(&found["spec"]["policy"]["tolerations"]).iter().any(cordon::is_tolerated_by) {
            return Ok(Some("it tolerates the taint, so it would come back at once".into()));
        }
        // An External placement lists nothing while its members differ, and a selector of labels could then mean any.
        let listed = items(&found["status"]["selectedResources"]);
        let selected = if listed.is_empty() { items(&found["spec"]["resourceSelectors"]) } else { listed };
        let places = |namespace: &str| {
            selected.iter().any(|it| it["kind"] == "Namespace" && ["", namespace].contains(&text(&it["name"])))
        };
        let dependant =
            self.kept.keys().find(|kept| kept.split_once('/').is_some_and(|(namespace, _)| places(namespace)));
        Ok(dependant.map(|dependant| format!("it places the namespace of {dependant}, which stays")))
    }

    /// Returns why not, if the placement stays.
    async fn evict(&self, placement: &str) -> Result<Option<String>> {
        let evictions = api::current(&self.hub, PLACEMENT_API, "ClusterResourcePlacementEviction", None).await?;
        let metadata = json!({"generateName": format!("drain-eviction-{}-", self.member)});
        let spec = json!({"placementName": placement, "clusterName": self.member});
        let created = match evictions.create(&json!({"metadata": metadata, "spec": spec})).await {
            Err(denial) if matches!(denial.code(), Some(400 | 403)) => return Ok(Some(denial.to_string())),
            created => created?,
        };
        let name = text(&created["metadata"]["name"]);
        while let Some(eviction) = evictions.get::<Value>(name).await? {
            let verdicts = ["Valid", "Executed"].map(|name| condition(&eviction, name));
            if let Some(refusal) = verdicts.iter().find(|verdict| verdict["status"] == "False") {
                return Ok(Some(text(&refusal["message"]).into()));
            }
            if verdicts[1]["status"] == "True" {
                return Ok(None);
            }
            if Instant::now() >= self.deadline {
                // Left behind, it would strike at some later time, perhaps after an uncordon.
                evictions.delete(&created["metadata"]).await?;
                bail!(
                    "the hub has not decided on evicting {placement} within --timeout. Check fleet-rollout with `wasmfleet status`"
                );
            }
            sleep(VERDICT_POLL).await;
        }
        bail!("someone has deleted the eviction {name}")
    }

    /// A Work goes only when the member has removed its objects.
    async fn await_removal(&mut self) -> Result<()> {
        let works = api::current(&self.hub, PLACEMENT_API, "Work", Some(&self.namespace())).await?;
        let mut reported = String::new();
        let step = Step::begin(&format!("Draining {}", self.member));
        loop {
            let listed: Value = works.list_metadata().await?;
            let owner =
                |work: &Value| placement_of(&work["metadata"], &work["metadata"]["labels"][keys::PLACEMENT_NAMESPACE]);
            let listed = items(&listed["items"]);
            let going = listed.iter().filter(|work| !work["metadata"]["deletionTimestamp"].is_null());
            // The whole fleet's bindings are costly to list, so that waits until the member has no Work left to remove.
            if going.filter_map(owner).all(|placement| self.kept.contains_key(&placement)) {
                self.note_who_stays().await?;
            }
            let pending: BTreeSet<_> =
                listed.iter().filter_map(owner).filter(|it| !self.kept.contains_key(it)).collect();
            let pending = Vec::from_iter(pending).join(", ");
            if pending.is_empty() {
                return Ok(());
            }
            ensure!(
                Instant::now() < self.deadline,
                "{} has not removed the objects of {pending} within --timeout. It still will, if its host runs",
                self.member
            );
            if pending != reported {
                step.pausing(|| {
                    output::print(&format!("Waiting for {} to remove the objects of {pending}", self.member))
                })?;
                reported = pending;
            }
            sleep(REMOVAL_POLL).await;
        }
    }

    async fn note_who_stays(&mut self) -> Result<()> {
        let placements = self.placements().await?;
        self.kept.retain(|kept, _| placements.contains(kept));
        for placement in placements {
            self.kept.entry(placement).or_insert("it picked the member before the scheduler saw the taint".into());
        }
        Ok(())
    }

    async fn has_v1alpha1_works(&self) -> Result<bool> {
        let listed: Value =
            match self.hub.objects("multicluster.x-k8s.io/v1alpha1", "Work", Some(&self.namespace())).await {
                Err(Error::UnknownKind(_)) => return Ok(false),
                works => works?.list_metadata().await?,
            };
        Ok(!items(&listed["items"]).is_empty())
    }
}

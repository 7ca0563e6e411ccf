use std::collections::BTreeMap;

use anyhow::Result;
use fleet_rules::{ResourceId, messages};
use fleet_v1beta1::history::Entry;
use wasmfleet_fleet::rollouts::{Placed, Rollout};

use super::{find, newest};
use crate::output;

pub async fn show(placed: &Placed<'_>, revision: Option<u64>) -> Result<()> {
    let rollout = placed.read().await?;
    newest(&rollout.history)?;
    output::print(&match revision {
        Some(index) => objects(placed, &rollout, find(&rollout.history, index)?).await?,
        None => overview(&rollout),
    })
}

fn overview(Rollout { history, bindings, .. }: &Rollout) -> String {
    let row = |entry: &Entry| {
        let having = bindings.iter().filter(|binding| binding.is_bound_to(entry.name()));
        let mut members: Vec<_> = having.map(|binding| &binding.spec.target_cluster).collect();
        members.sort();
        let outcome = match (entry.failure(), entry.returns_to()) {
            (Some(_), Some(_)) => "RolledBack",
            (Some(_), None) => "Failed",
            (None, Some(_)) => "Undone",
            _ if entry.available_at().is_some() => "Available",
            _ if history.latest().is_some_and(|latest| latest.index == entry.index) => "Unfinished",
            _ => "Replaced",
        };
        let created = entry.master.creation_timestamp.as_ref().map(|time| time.0.to_string());
        [entry.index.to_string(), created.unwrap_or_default(), outcome.into(), messages::some(members)]
    };
    let table = output::table(["REVISION", "CREATED", "OUTCOME", "MEMBERS"], history.entries.iter().map(row));
    let notes = history.entries.iter().filter_map(Entry::retirement).chain(history.pause());
    notes.fold(table, |text, note| format!("{text}\n\n{note}"))
}

/// Only their names, since some are Secrets.
async fn objects(placed: &Placed<'_>, rollout: &Rollout, entry: &Entry) -> Result<String> {
    let by_name = async |entry| {
        let objects = placed.contents(entry).await?.into_iter();
        anyhow::Ok(objects.map(|object| (ResourceId::of(&object).to_string(), object)).collect::<BTreeMap<_, _>>())
    };
    let earlier = rollout.history.entries.iter().rev().find(|other| other.index < entry.index);
    let own = by_name(entry).await?;
    let Some(earlier) = earlier else { return Ok(output::table(["OBJECT"], own.into_keys().map(|name| [name]))) };
    let mut before = by_name(earlier).await?;
    let mut rows = Vec::new();
    for (name, object) in own {
        let change = before.remove(&name).map_or("added", |old| if old == object { "" } else { "changed" });
        rows.push([name, change.into()]);
    }
    rows.extend(before.into_keys().map(|name| [name, "removed".into()]));
    Ok(output::table(["OBJECT".into(), format!("SINCE {}", earlier.index)], rows))
}

//! `deploy --fleet`: a Module and its code in envelopes, with an ordinary placement of those.

mod hub;
mod objects;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fleet_rules::modules::{INSTALLER, MEMBER_VARIABLE};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Selector};
use wasmfleet_engine::api::{Module, RevisionSpec};
use wasmfleet_fleet::api::FleetApi;

use self::hub::{Existing, Hub};
use self::objects::{Choices, MODULE_KEY, STRATEGY};
use super::Args;
use crate::component::Component;
use crate::config::Config;
use crate::module_file::ModuleFile;
use crate::output::Format;
use crate::{bundle, editing, permissions};

/// A module may refuse [`MEMBER_VARIABLE`] as a name, so it checks its config with this in that place.
const STAND_IN: &str = "stand-in-for-a-member";

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
pub struct Flags {
    /// Roll it out to the members of this hub, and follow that. It does not run on the hub
    #[arg(long, conflicts_with_all = ["shadow", "upload_only", "watch"])]
    pub fleet: bool,
    /// Only to the members with these labels [default: as the last time, or else all]
    #[arg(long, value_name = "SELECTOR", requires = "fleet")]
    members: Option<Selector>,
    /// In the stages of this ClusterStagedUpdateStrategy [default: as the last time, or else one member at a time]
    #[arg(long, value_name = "NAME", requires = "fleet")]
    strategy: Option<String>,
}

/// What the hub is to have.
pub struct Wanted {
    /// The Module's is last.
    envelopes: Vec<Value>,
    placement: Value,
    run: Option<Value>,
}

fn replacing<T: Serialize + DeserializeOwned>(value: &T, from: &str, to: &str) -> Result<T> {
    Ok(serde_json::from_str(&serde_json::to_string(value)?.replace(from, to))?)
}

pub async fn deploy(
    args: &Args,
    cluster: &Arc<Cluster>,
    name: &str,
    component: &Component,
    file: Option<&ModuleFile>,
    config: Option<Config>,
) -> Result<()> {
    ensure!(name != INSTALLER, "{INSTALLER} repairs the members' other Modules, so it changes only with their hosts");
    ensure!(args.dry_run || args.output.is_none(), "with --fleet, -o needs --dry-run");
    objects::check_name(name)?;
    let mut envelopes = objects::code_envelopes(name, component)?;
    let hub = match Hub::open(cluster, name).await {
        Err(cause) if args.dry_run => {
            eprintln!("warning: printing new objects, since no existing ones can be looked up: {cause:#}");
            None
        }
        opened => Some(opened?),
    };
    let existing = if let Some(hub) = &hub { hub.existing().await? } else { Existing::default() };
    let earlier = existing.envelope.as_ref().map(|envelope| Module::read(&envelope["data"][MODULE_KEY].to_string()));
    let earlier = earlier.transpose().map_err(anyhow::Error::msg).context("cannot read the Module that is placed")?;
    let before = earlier.as_ref().map(|module| &module.spec.revision);

    let revision = revision(args, name, component, file, config, before).await?;
    if let Some(before) = before {
        permissions::warn_of_withdrawn(before, &revision);
    }
    let additions = editing::additions(before, &revision);
    let (spec, manifest) = super::module(args, name, file, earlier.as_ref(), revision);
    envelopes.push(objects::module_envelope(name, manifest));

    let probation = spec.probation.duration()?;
    let was_as_long = earlier.is_some_and(|earlier| earlier.spec.probation.duration().is_ok_and(|it| it == probation));
    let recorded = existing.placement.as_ref().and_then(|it| it["metadata"]["annotations"][STRATEGY].as_str());
    let choices = Choices {
        members: args.fleet.members.as_ref(),
        strategy: args.fleet.strategy.as_deref().or(recorded),
        probation: (!was_as_long || existing.placement.is_none()).then_some(probation),
    };
    let placement = objects::placement(name, &envelopes, existing.placement.as_ref(), &choices)?;
    let is_external = placement["spec"]["strategy"]["type"] == "External";
    ensure!(!is_external || choices.strategy.is_some(), "the placement's strategy is External, so it needs --strategy");
    let run =
        choices.strategy.map(|strategy| objects::run(name, &envelopes[envelopes.len() - 1], &placement, strategy));
    let dropped = if let Some(hub) = &hub { hub.check(&choices, &existing).await? } else { Vec::new() };
    let wanted = Wanted { envelopes, placement, run };

    let Some(hub) = hub.filter(|_| !args.dry_run) else {
        let items: Vec<_> = wanted.envelopes.iter().chain([&wanted.placement]).chain(&wanted.run).collect();
        return args.output.unwrap_or(Format::Yaml).print(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
    };
    args.editing.ask(name, &additions)?;
    if !dropped.is_empty() {
        let loss = format!("--members takes {name} off {}", dropped.join(", "));
        ensure!(
            args.editing.confirm(&format!("{loss}. Go on?"))?,
            "nothing was changed, since {loss}; pass --yes if that is meant"
        );
    }
    hub.start(&wanted, &existing, args.editing.timeout).await?;
    hub.follow(args.editing.timeout + probation).await
}

async fn revision(
    args: &Args,
    name: &str,
    component: &Component,
    file: Option<&ModuleFile>,
    config: Option<Config>,
    before: Option<&RevisionSpec>,
) -> Result<RevisionSpec> {
    let mut config = config
        .unwrap_or_else(|| Config { values: before.map(|it| it.config.clone()).unwrap_or_default(), origin: None });
    // A Module that takes the place of a member's own needs the settings that its preset gave it.
    let presets = bundle::preset("member", Some(MEMBER_VARIABLE), &[FleetApi::V1beta1, FleetApi::V1alpha1])?;
    for (key, value) in presets.into_iter().filter(|preset| preset.name == name).flat_map(|preset| preset.config) {
        config.values.entry(key).or_insert(value);
    }
    config.values = replacing(&config.values, MEMBER_VARIABLE, STAND_IN)?;
    let before = before.map(|before| replacing(before, MEMBER_VARIABLE, STAND_IN)).transpose()?;
    let (revision, _) = super::revision(args, component, file, Some(config), before.as_ref()).await?;
    replacing(&revision, STAND_IN, MEMBER_VARIABLE)
}

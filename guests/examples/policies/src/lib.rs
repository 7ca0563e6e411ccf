//! Policies, each in its own file. A policy is enabled, and requests its permissions, only if the config has a
//! section for it.

mod cost;
mod default_labels;
mod freeze;
mod overrides;
mod pick;
mod prometheus;
mod protect;
mod readiness;
mod registries;
mod residency;

use serde::Deserialize;
use wasmfleet_sdk::{Error, Module, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    residency: Option<residency::Config>,
    pick: Option<pick::Config>,
    overrides: Option<Vec<overrides::Rule>>,
    protect: Option<protect::Config>,
    allowed_registries: Option<Vec<String>>,
    default_labels: Option<default_labels::Config>,
    readiness: Option<readiness::Config>,
    prometheus: Option<prometheus::Config>,
    freeze: Option<Vec<freeze::Window>>,
    cost: Option<cost::Config>,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let Config {
        residency,
        pick,
        overrides,
        protect,
        allowed_registries,
        default_labels,
        readiness,
        prometheus,
        freeze,
        cost,
    } = config;
    if let Config {
        residency: None,
        pick: None,
        overrides: None,
        protect: None,
        allowed_registries: None,
        default_labels: None,
        readiness: None,
        prometheus: None,
        freeze: None,
        cost: None,
    } = config
    {
        return Err(Error::new(
            "give at least one of residency, pick, overrides, protect, allowedRegistries, defaultLabels, readiness, \
             prometheus, freeze and cost",
        ));
    }
    let mut module = Module::new();
    if let Some(config) = residency {
        module = residency::add(module, config);
    }
    if let Some(config) = pick {
        module = pick::add(module, config);
    }
    if let Some(rules) = overrides {
        module = overrides::add(module, rules)?;
    }
    if let Some(config) = protect {
        module = protect::add(module, config);
    }
    if let Some(labels) = default_labels {
        module = default_labels::add(module, labels);
    }
    if let Some(allowed) = allowed_registries {
        module = registries::add(module, allowed);
    }
    if let Some(config) = readiness {
        module = readiness::add(module, config)?;
    }
    if let Some(config) = prometheus {
        module = prometheus::add(module, config)?;
    }
    if let Some(windows) = freeze {
        module = freeze::add(module, windows)?;
    }
    if let Some(config) = cost {
        module = cost::add(module, config);
    }
    Ok(module)
}

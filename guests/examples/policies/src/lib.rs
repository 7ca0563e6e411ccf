//! Six policies, each in its own file. A policy is enabled, and requests its permissions, only if the config has a
//! section for it.

mod default_labels;
mod overrides;
mod pick;
mod protect;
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
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let Config { residency, pick, overrides, protect, allowed_registries, default_labels } = config;
    if let (None, None, None, None, None, None) =
        (residency, pick, overrides, protect, allowed_registries, default_labels)
    {
        return Err(Error::new(
            "give at least one of residency, pick, overrides, protect, allowedRegistries and defaultLabels",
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
    Ok(module)
}

//! Six policies, each in a file of its own. One is on, and asks for what it needs, when the config has its section.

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
    let module = residency.iter().fold(Module::new(), residency::add);
    let module = pick.iter().fold(module, pick::add);
    let module = overrides.as_deref().into_iter().try_fold(module, overrides::add)?;
    let module = protect.iter().fold(module, protect::add);
    let module = default_labels.iter().fold(module, default_labels::add);
    Ok(allowed_registries.as_deref().into_iter().fold(module, registries::add))
}

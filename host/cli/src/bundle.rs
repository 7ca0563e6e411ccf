//! The modules and presets inside the binary. To the host they are only data.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use wasmfleet_engine::{Builtin, PresetModule};

/// This is a `static`, since the bytes of a `const` would be copied into each codegen unit that uses it.
pub static BUILTINS: &[Builtin] = include!(concat!(env!("OUT_DIR"), "/builtins.rs"));

const PRESETS: &str = include_str!("../presets.yaml");
const MEMBER_NAME: &str = "MEMBER_NAME";

pub fn preset(name: &str, member_name: Option<&str>) -> Result<Vec<PresetModule>> {
    let mut presets: BTreeMap<String, Vec<PresetModule>> = serde_saphyr::from_str(PRESETS)?;
    let mut modules = presets.remove(name).with_context(|| format!("there is no preset {name:?}"))?;
    for module in &mut modules {
        module.preset = name.into();
        for value in module.config.values_mut().filter(|value| *value == MEMBER_NAME) {
            *value = member_name.with_context(|| format!("--preset {name} needs --member-name"))?.into();
        }
    }
    Ok(modules)
}

/// What these presets install beside their Modules.
pub fn objects(presets: &[String]) -> Result<Vec<serde_json::Value>> {
    if presets.iter().any(|preset| preset == "hub" || preset == "member") {
        Ok(serde_saphyr::from_multiple(include_str!("../crd-guard.yaml"))?)
    } else {
        Ok(Vec::new())
    }
}

pub fn precompile(dir: &std::path::Path) -> Result<()> {
    let precompile = |Builtin { name, wasm }: &Builtin| {
        wasmfleet_sandbox::precompile(wasm, dir)
            .map_err(|error| anyhow::anyhow!("cannot precompile {name} into {}: {error:#}", dir.display()))
    };
    BUILTINS.iter().try_for_each(precompile)
}

#[derive(serde::Deserialize)]
pub struct Leases {
    pub namespace: String,
    pub names: Vec<String>,
}

/// The Leases of the first of these presets that has any.
pub fn leases(presets: &[String]) -> Result<Option<Leases>> {
    let mut all: BTreeMap<String, Leases> = serde_saphyr::from_str(include_str!("../leases.yaml"))?;
    Ok(presets.iter().find_map(|preset| all.remove(preset)))
}

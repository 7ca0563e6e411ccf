//! The modules and presets inside the binary. To the host they are only data.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use wasmfleet_engine::{Builtin, PresetModule};

pub const BUILTINS: &[Builtin] = include!(concat!(env!("OUT_DIR"), "/builtins.rs"));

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

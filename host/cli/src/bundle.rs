//! The modules and presets inside the binary. To the host they are only data.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use fleet_rules::modules::INSTALLER;
use wasmfleet_engine::{Builtin, Options, PresetModule, WebhookOptions};
use wasmfleet_fleet::api::FleetApi;

use crate::commands::run::DEFAULT_NAMESPACE;

/// This is a `static`, since the bytes of a `const` would be copied into each codegen unit that uses it.
static BUNDLED: &[Builtin] = include!(concat!(env!("OUT_DIR"), "/builtins.rs"));

/// The installer is the applier under another name. A host that accepts no Modules lacks that name, so an installer
/// which an earlier start has created does not run.
pub fn builtins(accepts_modules: bool) -> &'static [Builtin] {
    static WITH_INSTALLER: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
        let applier = BUNDLED.iter().filter(|builtin| builtin.name == "fleet-applier");
        BUNDLED.iter().copied().chain(applier.map(|applier| Builtin { name: INSTALLER, ..*applier })).collect()
    });
    if accepts_modules { &WITH_INSTALLER } else { BUNDLED }
}

const PRESETS: &str = include_str!("../presets.yaml");
const MEMBER_NAME: &str = "MEMBER_NAME";

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    /// The default is the name.
    builtin: Option<String>,
    #[serde(rename = "fleetAPI")]
    fleet_api: Option<FleetApi>,
    #[serde(default)]
    config: serde_json::Map<String, serde_json::Value>,
}

/// With no `apis`, the modules of each API are created where it is served.
pub fn preset(preset: &str, member_name: Option<&str>, apis: &[FleetApi]) -> Result<Vec<PresetModule>> {
    let mut presets: BTreeMap<String, Vec<Entry>> = serde_saphyr::from_str(PRESETS)?;
    let mut modules = Vec::new();
    for Entry { name, builtin, fleet_api, mut config } in
        presets.remove(preset).with_context(|| format!("there is no preset {preset:?}"))?
    {
        let when = match fleet_api {
            Some(api) if apis.is_empty() => api.default_conditions(preset != "hub"),
            Some(api) if !apis.contains(&api) => continue,
            _ => Vec::new(),
        };
        for value in config.values_mut().filter(|value| *value == MEMBER_NAME) {
            *value = member_name.with_context(|| format!("--preset {preset} needs --member-name"))?.into();
        }
        modules.push(PresetModule {
            preset: preset.into(),
            builtin: builtin.unwrap_or(name.clone()),
            name,
            config,
            when,
        });
    }
    Ok(modules)
}

/// Whether the Module belongs to one of KubeFleet's APIs.
pub fn is_fleet_module(module: &PresetModule) -> Result<bool> {
    let presets: BTreeMap<String, Vec<Entry>> = serde_saphyr::from_str(PRESETS)?;
    Ok(presets.values().flatten().any(|entry| entry.name == module.name && entry.fleet_api.is_some()))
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
    let precompile = |Builtin { name, wasm, .. }: &Builtin| {
        wasmfleet_sandbox::precompile(wasm, dir)
            .map_err(|error| anyhow::anyhow!("cannot precompile {name} into {}: {error:#}", dir.display()))
    };
    BUNDLED.iter().try_for_each(precompile)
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

/// For an engine that runs inside a command, with the builtins and no presets.
pub fn embedded_options(name: &str) -> Options {
    Options {
        name: name.into(),
        answers_within: Duration::from_secs(60),
        election: None,
        log_levels: Default::default(),
        tracing: None,
        namespace: DEFAULT_NAMESPACE.into(),
        module_selector: Default::default(),
        builtins: builtins(true),
        presets: Vec::new(),
        preset_objects: Vec::new(),
        recheck_period: Duration::from_secs(60),
        sources: Default::default(),
        keep_unused_code: Duration::MAX,
        webhook: WebhookOptions {
            bind_address: "127.0.0.1:0".into(),
            service: None,
            url: None,
            certificate_secret: None,
            certificate_lifetime: Duration::from_secs(30 * 24 * 3600),
            match_conditions: Vec::new(),
        },
    }
}

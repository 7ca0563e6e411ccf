//! The objects on the hub that place a Module.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleet_rules::modules::{CODE_CHUNKS, ENVELOPE_PREFIX};
use fleet_v1beta1::kinds::{ENVELOPES, PLACEMENTS, RUNS};
use fleet_v1beta1::placement::MAX_NAME_LEN;
use fleet_v1beta1::rollback::ROLLBACK;
use fleet_v1beta1::snapshot::MAX_SELECTION_BYTES;
use fleet_v1beta1::{encoded_len, keys};
use serde_json::{Value, json};
use wasmfleet_clusters::Selector;
use wasmfleet_engine::api::Source;
use wasmfleet_fleet::api::{PLACEMENT_API, text};

use crate::component::Component;

/// Each of the objects has the Module's name in this label.
pub const LABEL: &str = "wasmfleet.dev/module";
/// On the placement, the staged update strategy of the last deployment.
pub const STRATEGY: &str = "wasmfleet.dev/strategy";
/// The Module's key in its envelope.
pub const MODULE_KEY: &str = "module";
/// Beyond its probation, a member has this long to load the code.
const LOADING_TIME: Duration = Duration::from_secs(600);
/// What the Module's own envelope may take of a selection.
const MODULE_BYTES: usize = 256 << 10;
/// Each snapshot holds the code.
const HISTORY_LIMIT: u8 = 3;

pub fn placement_name(module: &str) -> String {
    format!("module-{module}")
}

pub fn envelope_name(module: &str) -> String {
    format!("{ENVELOPE_PREFIX}{module}")
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn short_hash(value: &Value, length: usize) -> String {
    let digest = wasmfleet_sandbox::digest(value.to_string().as_bytes());
    digest[digest.len() - length..].into()
}

fn object(kind: &str, name: &str, module: &str) -> Value {
    json!({"apiVersion": PLACEMENT_API, "kind": kind, "metadata": {"name": name, "labels": {LABEL: module}}})
}

fn envelope(name: &str, module: &str, data: Value) -> Value {
    let mut envelope = object(ENVELOPES.cluster.name, name, module);
    envelope["data"] = data;
    envelope
}

pub fn check_name(module: &str) -> Result<()> {
    let most = MAX_NAME_LEN - ENVELOPE_PREFIX.len();
    ensure!(module.len() <= most, "the name of a Module for the fleet may have {most} characters");
    Ok(())
}

/// One for each piece of the code, since no object may hold two. A builtin or a reference needs none.
pub fn code_envelopes(module: &str, component: &Component) -> Result<Vec<Value>> {
    let Source::Stored { digest } = &component.source else { return Ok(Vec::new()) };
    let (hash, mut envelopes) = (short_hash(&json!([module, digest]), 12), Vec::new());
    for (index, chunk) in wasmfleet_engine::code_chunks(&component.wasm).enumerate() {
        let mut chunk = chunk?;
        (chunk["apiVersion"], chunk["kind"]) = (json!(CODE_CHUNKS.api_version), json!(CODE_CHUNKS.name));
        envelopes.push(envelope(&envelope_name(&format!("code-{hash}-{index}")), module, json!({"code": chunk})));
    }
    let (bytes, most) = (encoded_len(&envelopes), MAX_SELECTION_BYTES - MODULE_BYTES);
    ensure!(
        bytes <= most,
        "{} is too large to place: packed, it has {} KiB, and a placement can carry {} KiB. Put it in a registry with \
         `wasmfleet push`, and deploy that reference",
        component.label,
        bytes.div_ceil(1024),
        most >> 10
    );
    Ok(envelopes)
}

pub fn module_envelope(module: &str, manifest: Value) -> Value {
    envelope(&envelope_name(module), module, json!({MODULE_KEY: manifest}))
}

pub struct Choices<'a> {
    pub members: Option<&'a Selector>,
    pub strategy: Option<&'a str>,
    /// How long the Module's probation lasts, if that is new.
    pub probation: Option<Duration>,
}

/// It keeps whatever of the `existing` one was not chosen anew.
pub fn placement(module: &str, envelopes: &[Value], existing: Option<&Value>, choices: &Choices) -> Result<Value> {
    let mut placement = object(PLACEMENTS.cluster.name, &placement_name(module), module);
    if let Some(existing) = existing {
        for key in [keys::ON_FAILURE, keys::PROGRESS_DEADLINE, keys::PACE_NEW_MEMBERS] {
            if let Some(value) = existing["metadata"]["annotations"].get(key) {
                placement["metadata"]["annotations"][key] = value.clone();
            }
        }
        placement["spec"] = existing["spec"].clone();
    } else {
        placement["metadata"]["annotations"] = json!({keys::ON_FAILURE: ROLLBACK, keys::PACE_NEW_MEMBERS: "true"});
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}});
        placement["spec"] = json!({"policy": {"placementType": "PickAll"}, "strategy": strategy, "revisionHistoryLimit": HISTORY_LIMIT});
    }
    let (group, version) = fleet_rules::split_api_version(PLACEMENT_API);
    let selector =
        |it| json!({"group": group, "version": version, "kind": ENVELOPES.cluster.name, "name": name_of(it)});
    placement["spec"]["resourceSelectors"] = envelopes.iter().map(selector).collect();
    if let Some(probation) = choices.probation {
        placement["metadata"]["annotations"][keys::PROGRESS_DEADLINE] =
            json!(format!("{}s", (probation + LOADING_TIME).as_secs()));
    }
    if let Some(members) = choices.members {
        let terms = json!([{"labelSelector": members.as_field().context("--members cannot compare numbers")?}]);
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": terms}});
        placement["spec"]["policy"]["affinity"] = json!({"clusterAffinity": required});
    }
    if let Some(strategy) = choices.strategy {
        placement["metadata"]["annotations"][STRATEGY] = json!(strategy);
        placement["spec"]["strategy"]["type"] = json!("External");
        fleet_rules::json::remove(&mut placement, "/spec/strategy", &["rollingUpdate"]);
    }
    Ok(placement)
}

/// Its name changes with what is placed, so that each commit to Git starts a run.
pub fn run(module: &str, module_envelope: &Value, placement: &Value, strategy: &str) -> Value {
    let hash = short_hash(&json!([module_envelope, placement["spec"]["policy"]["affinity"], strategy]), 6);
    let mut run = object(RUNS.cluster.name, &format!("{}-{hash}", name_of(placement)), module);
    run["spec"] = json!({"placementName": name_of(placement), "stagedRolloutStrategyName": strategy, "state": "Run"});
    run
}

//! A guest for the engine's tests. Its primary kind is the ConfigMap, and each one holds the script for its own
//! reconcile.

mod policy;
mod step;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;
use serde_json::json;
use wasmfleet_sdk::{Controller, Error, Metric, Module, Next, Period, Permission, Request, Result, log};

use crate::step::Step;

const LEVEL: Metric = Metric::gauge("puppet_level", "Whatever a script sets it to.", &["label"]);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    namespace: String,
    /// Appears in every line that it logs, to tell revisions apart.
    #[serde(default)]
    tag: String,
    crd: Option<String>,
    /// Steps to take during `describe`.
    #[serde(default)]
    on_describe: Vec<Step>,
    /// Steps that every reconcile takes first, and fails on.
    #[serde(default)]
    on_pass: Vec<Step>,
    /// Takes the place of work-propagation, with `onPass` as all that it does.
    #[serde(default)]
    as_placer: bool,
    /// The same for fleet-placement.
    #[serde(default)]
    as_fleet_placement: bool,
    #[serde(default)]
    policy: policy::Script,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    step::take_all(&config.on_describe, &Default::default())?;
    if config.as_placer || config.as_fleet_placement {
        let (name, api_version) = if config.as_placer {
            ("deliver", "fleet.azure.com/v1alpha1")
        } else {
            ("cluster-select", "placement.kubernetes-fleet.io/v1beta1")
        };
        let reconcile = |request: Request<serde_json::Value>| match request.object {
            Some(_) => step::take_all(&config.on_pass, &Default::default()).map(|_| Next::wait()),
            None => Ok(Next::wait()),
        };
        return Ok(Module::new().controller(Controller::of_kind(
            name,
            api_version,
            "ClusterResourcePlacement",
            reconcile,
        )));
    }
    let controller = Controller::with_requests("puppet", |request| reconcile(config, request))
        .in_namespace(&config.namespace)
        .selector("puppet")
        .finalizer("puppet.test/held");
    let permission = Permission::to::<ConfigMap>(&["get", "list", "create", "update", "patch", "delete"])
        .in_namespace(&config.namespace);
    let module =
        Module::new().controller(controller).permit(permission).metric(LEVEL).policy(policy::of(&config.policy));
    let module = module.point(r#"{"name": "puppet/words", "schema": {"type": "string"}}"#);
    Ok(config.crd.iter().fold(module, |module, crd| module.crd(crd)))
}

/// Logs `begin`, and then `end` with each step's answer or error. With `strict` in the data, an error fails the
/// reconcile. The revision whose tag is in `panicsIn` panics.
fn reconcile(config: &Config, request: Request<ConfigMap>) -> Result<Next> {
    let say = |at: &str, answers| {
        log::info(format!("puppet {}", json!({"at": at, "name": request.name, "tag": config.tag, "answers": answers})))
    };
    let Some(object) = &request.object else {
        say("deleted", json!(null));
        return Ok(Next::wait());
    };
    say("begin", json!(request.memo));
    step::take_all(&config.on_pass, object)?;
    let data = object.data.clone().unwrap_or_default();
    assert!(data.get("panicsIn") != Some(&config.tag), "this object is too much for {}", config.tag);
    let steps: Vec<Step> = serde_json::from_str(data.get("script").map_or("[]", String::as_str))?;
    let results: Vec<_> = steps.iter().map(|step| step.take(object)).collect();
    let answer = |result: &Result<_>| {
        result.clone().unwrap_or_else(|error| json!({"error": error.to_string(), "case": step::case(&error)}))
    };
    say("end", results.iter().map(answer).collect());

    if data.contains_key("strict") {
        Error::gather(results.into_iter().filter_map(Result::err))?;
    }
    let again = data.get("again").map(|period| serde_json::from_value::<Period>(json!(period))).transpose()?;
    let reconciles = request.memo.as_ref().and_then(|memo| memo.as_u64()).unwrap_or(0) + 1;
    Ok(again.map_or(Next::wait(), |period| Next::after(period.0)).with_memo(json!(reconciles)))
}

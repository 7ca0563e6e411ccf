//! A guest for the engine's tests. Its primary kind is the ConfigMap, and each one holds the script for its own pass.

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
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    config.on_describe.iter().try_for_each(|step| step.take(&Default::default()).map(drop))?;
    let controller = Controller::with_requests("puppet", |request| reconcile(config, request))
        .in_namespace(&config.namespace)
        .selector("puppet")
        .finalizer("puppet.test/held");
    let permission = Permission::to::<ConfigMap>(&["get", "list", "create", "update", "patch", "delete"])
        .in_namespace(&config.namespace);
    Ok(config
        .crd
        .iter()
        .fold(Module::new().controller(controller).permit(permission).metric(LEVEL), |module, crd| module.crd(crd)))
}

/// Logs `begin`, and then `end` with each step's answer or error. With `strict` in the data, an error fails the pass.
fn reconcile(config: &Config, request: Request<ConfigMap>) -> Result<Next> {
    let say = |at: &str, answers| {
        log::info(format!("puppet {}", json!({"at": at, "name": request.name, "tag": config.tag, "answers": answers})))
    };
    let Some(object) = &request.object else {
        say("deleted", json!(null));
        return Ok(Next::wait());
    };
    say("begin", json!(request.memo));
    let data = object.data.clone().unwrap_or_default();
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
    let passes = request.memo.as_ref().and_then(|memo| memo.as_u64()).unwrap_or(0) + 1;
    Ok(again.map_or(Next::wait(), |period| Next::after(period.0)).with_memo(json!(passes)))
}

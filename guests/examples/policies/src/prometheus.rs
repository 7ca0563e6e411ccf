//! A rollout goes on only while a Prometheus query stays within bounds on the members that have the change.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::{Done, FLEET_GATE, Gate, Gating};
use wasmfleet_sdk::{Attachment, Error, MetaExt, Module, Period, Policy, Result, Review, Time, Verdict, http};

const VARIABLES: [&str; 3] = ["${members}", "${placement}", "${namespace}"];
/// When a query that has no data is sent again.
const RETRY: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// The server, without `/api/v1`.
    url: String,
    query: String,
    /// The label that names a series' member. Each member that has the change then needs a series.
    member_label: Option<String>,
    min: Option<f64>,
    max: Option<f64>,
    /// How long a member has had the change before it is judged. A shorter time would judge what it had before.
    soak: Period,
}

impl Config {
    fn endpoint(&self) -> String {
        format!("{}/api/v1/query", self.url.trim_end_matches('/'))
    }
}

pub fn add<'a>(module: Module<'a>, config: &'a Config) -> Result<Module<'a>> {
    if config.min.is_none() && config.max.is_none() {
        return Err(Error::new("prometheus needs a min or a max"));
    }
    if config.min.zip(config.max).is_some_and(|(min, max)| min > max) {
        return Err(Error::new("prometheus.min is above its max"));
    }
    // A mistyped variable would match no series, or else the wrong ones.
    let rest = VARIABLES.iter().fold(config.query.clone(), |query, variable| query.replace(variable, ""));
    if rest.split('$').skip(1).any(|after| after.starts_with(|next: char| next == '{' || next.is_ascii_alphabetic())) {
        return Err(Error::new(format!("prometheus.query has a variable that is none of {}", VARIABLES.join(", "))));
    }
    let policy = Policy::new("prometheus", move |asked| review(config, asked)).attach(Attachment::at(FLEET_GATE));
    Ok(module.policy(policy).http(http::Rule::new(&["GET"], &[&config.endpoint()])))
}

fn review(config: &Config, Review { object: gate, context, .. }: Review<Gate, Gating>) -> Result<Verdict<Gate>> {
    let Some(last) = gate.done.iter().max_by_key(|done| done.since.0).cloned() else { return Ok(Verdict::Allow) };
    let after = |start: Timestamp, wait| Time(start.checked_add(wait).unwrap_or(Timestamp::MAX));
    let soaked = after(last.since.0, config.soak.0);
    if context.now < soaked {
        return Ok(gate.hold(soaked, format!("{} has to run the change for {:?} first", last.name, config.soak.0)));
    }
    let placement = &context.placement.metadata;
    let query = fill(&config.query, &gate.done, placement.name(), placement.namespace())?;
    let parameters = form_urlencoded::Serializer::new(String::new()).append_pair("query", &query).finish();
    let answer: Value =
        http::Request::get(format!("{}?{parameters}", config.endpoint())).send()?.error_for_status()?.json()?;
    let samples = samples(&answer)?;
    let has_series = |done: &&Done| {
        let mut series = answer["data"]["result"].as_array().into_iter().flatten();
        config.member_label.as_ref().is_none_or(|label| series.any(|it| it["metric"][label] == *done.name))
    };
    let is_out = |value: f64| config.min.is_some_and(|min| value < min) || config.max.is_some_and(|max| value > max);
    if let Some((labels, value)) = samples.iter().find(|(_, value)| is_out(*value)) {
        let bound = config
            .max
            .filter(|max| value > max)
            .map_or_else(|| format!("below {}", config.min.unwrap_or_default()), |max| format!("above {max}"));
        Ok(gate.fail(format!("the Prometheus query gives {value}{labels}, which is {bound}")))
    } else if samples.is_empty() || samples.iter().any(|(_, value)| value.is_nan()) {
        Ok(gate.hold(after(context.now.0, RETRY), "the Prometheus query has no data"))
    } else if let Some(name) = gate.done.iter().find(|done| !has_series(done)).map(|done| done.name.clone()) {
        Ok(gate.hold(after(context.now.0, RETRY), format!("the Prometheus query has no data for {name}")))
    } else {
        Ok(Verdict::Allow)
    }
}

/// Only Kubernetes names go in, so none can end the string that it is in.
fn fill(query: &str, done: &[Done], placement: &str, namespace: &str) -> Result<String> {
    let names = || done.iter().map(|done| done.name.as_str());
    let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    if let Some(odd) = names().chain([placement, namespace]).find(|name| !is_plain(name)) {
        return Err(Error::new(format!("{odd:?} is no name that a query can take")));
    }
    let members = names().collect::<Vec<_>>().join("|").replace('.', "[.]");
    let values = [members.as_str(), placement, namespace];
    Ok(VARIABLES.iter().zip(values).fold(query.into(), |query, (variable, value)| query.replace(variable, value)))
}

/// Each value, with words that name its series.
fn samples(answer: &Value) -> Result<Vec<(String, f64)>> {
    let value = |pair: &Value| pair[1].as_str()?.parse::<f64>().ok();
    let of_series = |series: &Value| {
        let labels = series["metric"].as_object().filter(|labels| !labels.is_empty());
        Some((labels.map(|_| format!(" for {}", series["metric"])).unwrap_or_default(), value(&series["value"])?))
    };
    let result = &answer["data"]["result"];
    let samples = match answer["data"]["resultType"].as_str() {
        Some("vector") => result.as_array().and_then(|all| all.iter().map(of_series).collect()),
        Some("scalar") => value(result).map(|value| vec![(String::new(), value)]),
        _ => None,
    };
    samples.ok_or_else(|| Error::new("the query must give an instant vector or a scalar"))
}

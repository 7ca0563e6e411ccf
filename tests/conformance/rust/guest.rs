//! The guest that ../README.md specifies.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use wasmfleet_sdk::conditions::{Stamp, Status};
use wasmfleet_sdk::points::{self, Admission, Applying, Candidate, Gate, Gating, HealthState, LiveObject, Placing};
use wasmfleet_sdk::{
    Api, Attachment, Cluster, Controller, Error, HostError, MetaExt, Metric, Module, Next, ObjectMeta, Permission,
    Policy, Request, Result, Review, Verdict, View, http, log, owners, submit,
};

const HELD: &str = "conformance.test/held";
const WORDS: &str = "conformance/words";
const SERVICE: &str = "https://service.test/v1/";
const TOTAL: Metric = Metric::counter("conformance_total", "Passes that report.", &["name"]);
const STATE: Metric = Metric::gauge("conformance_state", "A state.", &["state"]).one_per_key();

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    greeting: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Probe {
    metadata: ObjectMeta,
    spec: Value,
    #[serde(default)]
    status: Map<String, Value>,
}
wasmfleet_sdk::resource!(Probe, "conformance.test/v1", "probes");

#[derive(Deserialize)]
struct KeyA {
    data: Option<Value>,
}

impl View for KeyA {
    const FIELDS: &'static [&'static str] = &["/data/a"];
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let greeting = config.greeting.as_deref().unwrap_or("hello");
    let words = Policy::new("words", move |review: Review<String>| {
        Ok(Verdict::Change(format!("{} {greeting}", review.object)))
    });
    let judged =
        Attachment::at(points::ADMISSION).rule("", &["configmaps"], &["create", "update"]).namespaces(&["judged"]);
    Ok(Module::new()
        .controller(Controller::with_requests("probe", move |request| reconcile(greeting, request)).finalizer(HELD))
        .policy(words.attach(Attachment::at(WORDS)))
        .policy(Policy::new("scores", scores).attach(Attachment::at(points::FLEET_SCORES)))
        .policy(Policy::new("health", health).attach(Attachment::at(points::FLEET_HEALTH)))
        .policy(Policy::new("gate", gate).attach(Attachment::at(points::FLEET_GATE)))
        .policy(Policy::new("judge", move |review| evaluate(greeting, review)).attach(judged.mutating()))
        .point(r#"{"name": "conformance/words", "schema": {"type": "string"}}"#)
        .crd(include_str!("../crd.yaml"))
        .metric(TOTAL)
        .metric(STATE)
        .permit(Permission::to::<Probe>(&["get", "list", "update", "patch"]))
        .permit(Permission::to_replace_status::<Probe>())
        .permit(Permission::to::<ConfigMap>(&["get", "list", "create", "update", "patch", "delete"]))
        .permit(Permission::to_post_events())
        .permit(Permission::to_probe(&["/version"]))
        .http(http::Rule::new(&["GET", "PUT", "DELETE"], &[SERVICE]))
        .permit(Permission::to_consult(&[WORDS])))
}

fn reconcile(greeting: &str, request: Request<Probe>) -> Result<Next> {
    let Some(mut probe) = request.object else { return Ok(Next::wait()) };
    let (probes, maps) = (
        Api::<Probe>::namespaced(probe.metadata.namespace()),
        Api::<ConfigMap>::namespaced(probe.metadata.namespace()),
    );
    let text = |field: &str| probe.spec[field].as_str().unwrap_or_default().to_owned();
    let status = match text("do").as_str() {
        "children" if probe.metadata.is_deleting() => {
            maps.get(&format!("{}-loose", request.name))?
                .map(|loose| maps.delete(&loose.metadata).send())
                .transpose()?;
            return probes.remove_finalizer(&probe.metadata, HELD).map(|()| Next::wait());
        }
        "children" => children(&probes, &maps, &mut probe, greeting)?,
        "read" => json!({
            "names": maps.list(&text("selector"))?.iter().map(|map| map.metadata.name()).collect::<Vec<_>>(),
            "seen": maps.get_view::<KeyA>(&text("get"))?.map_or(json!({"absent": "yes"}), |found| json!(found.data)),
            "live": maps.clone().live().get(&text("get"))?.is_some(),
        }),
        "patch" => patch(&maps, &request.name)?,
        "errors" => {
            let secret = Api::<Secret>::namespaced(probe.metadata.namespace()).get("s").map(drop);
            let nothing = Api::untyped("nowhere.test/v1", "Nothing").get("n").map(drop);
            let twice = maps.create(&named(format!("{}-target", request.name))).send();
            json!({"errors": ([secret, nothing, twice].map(word_for))})
        }
        "relabel" => {
            let untyped = Api::untyped("conformance.test/v1", "Probe").within(request.namespace.as_deref());
            let Some(mut object) = untyped.get(&request.name)? else { return Ok(Next::wait()) };
            object["metadata"]["labels"]["seen"] = json!("yes");
            return untyped.replace(&object).send().map(|()| Next::wait());
        }
        "report" => {
            log::info(format!("{greeting} from {}", request.name));
            probes.warning(&probe.metadata, "Probed", greeting);
            TOTAL.measure(&[&request.name], 1.0);
            return Ok(Next::wait());
        }
        "later" if request.memo.is_none() => {
            return Ok(Next::after(Duration::from_secs(600)).with_memo(json!({"n": 1})));
        }
        "later" => json!({"memo": request.memo}),
        "system" => {
            let drawn = || json!(format!("{:016x}", u64::from_le_bytes(wasmfleet_sdk::random())));
            let random = probe.status.get("random").cloned().unwrap_or_else(drawn);
            let year: u32 = wasmfleet_sdk::now().0.strftime("%Y").to_string().parse().map_err(Error::new)?;
            let shares_it =
                |other: &Probe| other.metadata.name() != request.name && other.status.get("random") == Some(&random);
            json!({"random": random, "year": year, "recent": year >= 2025, "unique": !probes.list("")?.iter().any(shares_it)})
        }
        "cluster" => json!({
            "plural": Cluster::Local.resolve("v1", "ConfigMap")?.plural,
            "discovered": Cluster::Local.discover()?.resources.iter().any(|resource| resource.kind.kind == "ConfigMap"),
            "version": Cluster::Local.probe("/version", Duration::from_secs(30))?.0,
        }),
        "consult" => json!({
            "attached": points::attached(WORDS)?.into_iter().map(|policy| policy.name).collect::<Vec<_>>(),
            "words": points::consult(WORDS, &"well,".to_owned(), &json!({}))?,
        }),
        "call" if probe.status.contains_key("code") => return Ok(Next::wait()),
        "call" => {
            let body = text("send").repeat(probe.spec["times"].as_u64().unwrap_or(0) as usize);
            let call = http::Request::new(&text("method"), text("url")).header(&text("header"), &request.name);
            match call.body(body).send() {
                Ok(answer) => json!({"code": answer.status, "echo": answer.header("X-Echo"), "text": answer.text()}),
                Err(error) => {
                    probe.status.insert("errors".into(), json!([word_for(Err(error.clone()))]));
                    return probes.replace_status(&probe).send().and(Err(error));
                }
            }
        }
        "fail" => return Err(Error::new("as asked").terminal()),
        "crash" => panic!("on purpose"),
        other => return Err(Error::new(format!("cannot do {other:?}")).terminal()),
    };
    probe.status.extend(serde_json::from_value::<Map<_, _>>(status)?);
    probes.replace_status(&probe).send().map(|()| Next::wait())
}

fn named(name: String) -> ConfigMap {
    ConfigMap { metadata: ObjectMeta { name: Some(name), ..Default::default() }, ..Default::default() }
}

fn children(probes: &Api<Probe>, maps: &Api<ConfigMap>, probe: &mut Probe, greeting: &str) -> Result<Value> {
    probes.add_finalizer(&mut probe.metadata, HELD)?;
    let (name, data) = (probe.metadata.name(), serde_json::from_value(probe.spec["data"].clone())?);
    let live = maps.get(&format!("{name}-child"))?;
    let mut child = ConfigMap { data, ..live.clone().unwrap_or(named(format!("{name}-child"))) };
    child.metadata.owner_references = Some(vec![owners::controller(probe)]);
    if live.is_some() { maps.replace(&child) } else { maps.create(&child) }.send()?;
    maps.apply(&ConfigMap { data: child.data, ..named(format!("{name}-loose")) }).send()?;

    let mut conditions =
        probe.status.get("conditions").cloned().map(serde_json::from_value).transpose()?.unwrap_or_default();
    Stamp::of(&probe.metadata).set(&mut conditions, "Ready", Status::True, "Done", greeting);
    Ok(json!({"conditions": conditions}))
}

fn patch(maps: &Api<ConfigMap>, name: &str) -> Result<Value> {
    let (target, setting) = (format!("{name}-target"), |key: &str| json!({"data": {key: "yes"}}));
    maps.merge_patch(&target, &setting("merge")).send()?;
    maps.strategic_patch(&target, &setting("strategic")).send()?;
    maps.json_patch(&target, &json!([{"op": "add", "path": "/data/json", "value": "yes"}])).send()?;
    let answers = submit([target.as_str(), "missing"].map(|name| maps.merge_patch(name, &setting("batch"))));
    maps.create(&named(format!("{name}-dry"))).dry_run().send()?;
    let misspelt = json!({"datta": {}});
    maps.merge_patch(&target, &misspelt).dry_run().send()?;
    let refusal = maps.merge_patch(&target, &misspelt).dry_run().strict().send().err();
    let strict = refusal.is_some_and(|error| error.to_string().contains("datta"));
    Ok(json!({"batch": answers.into_iter().map(word_for).collect::<Vec<_>>(), "strict": strict}))
}

fn word_for(result: Result<()>) -> &'static str {
    match result {
        Ok(()) => "ok",
        Err(error) if error.is_not_found() => "not-found",
        Err(error) if error.is_conflict() => "conflict",
        Err(error) if error.is_unknown_kind() => "unknown-kind",
        Err(error) if matches!(error.from_host(), Some(HostError::Denied(_))) => "denied",
        Err(error) if matches!(error.from_host(), Some(HostError::Invalid(_))) => "invalid",
        Err(error) if matches!(error.from_host(), Some(HostError::Unreachable(_))) => "unreachable",
        Err(_) => "other",
    }
}

fn evaluate(
    greeting: &str,
    Review { mut object, context, .. }: Review<ConfigMap, Admission>,
) -> Result<Verdict<ConfigMap>> {
    let entry =
        |map: &ConfigMap, key: &str| map.data.as_ref().and_then(|data| data.get(key).cloned()).unwrap_or_default();
    Ok(match entry(&object, "verdict").as_str() {
        "deny" => {
            Verdict::Deny(format!("no {} for {}", context.operation, context.user_info.username.unwrap_or_default()))
        }
        "change" => {
            object.metadata.labels.get_or_insert_default().insert("judged".into(), greeting.into());
            Verdict::Change(object)
        }
        "read" => {
            Verdict::Deny(entry(&Api::namespaced(&context.namespace).get("reasons")?.unwrap_or_default(), "reason"))
        }
        "call" => Verdict::Deny(http::Request::get(format!("{SERVICE}reason")).send()?.error_for_status()?.text()),
        "error" => return Err(Error::new("as asked")),
        "crash" => panic!("on purpose"),
        _ => Verdict::Allow,
    })
}

fn scores(mut review: Review<Vec<Candidate>, Placing>) -> Result<Verdict<Vec<Candidate>>> {
    for candidate in &mut review.object {
        candidate.score += candidate.properties.len() as i32;
    }
    Ok(Verdict::Change(review.object))
}

fn health(Review { object, context, .. }: Review<LiveObject, Applying>) -> Result<Verdict<LiveObject>> {
    let reason = format!("{} on {}", object.status["phase"].as_str().unwrap_or_default(), context.cluster);
    Ok(object.with_health(HealthState::Failed, reason))
}

fn gate(Review { object: gate, context, .. }: Review<Gate, Gating>) -> Result<Verdict<Gate>> {
    let (first, member) = (gate.done.first().map(|done| done.name.clone()), gate.cluster.name.clone());
    Ok(match first {
        Some(first) => gate.fail(format!("after {first}")),
        None => gate.hold(context.now, format!("{member} is first")),
    })
}

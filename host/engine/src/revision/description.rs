//! What a module says of itself. `wit/schemas.json` publishes the same shape.

use std::collections::HashSet;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use wasmfleet_clusters::{Kind, yaml};

use super::CarriedCrd;
use super::{Filter, Point};
use crate::api::{Attachment, Connection, HttpRule, Rule};
use crate::telemetry::{Metric, MetricsAlias};
use crate::util::text::is_plain;

/// The CRDs are measured as JSON, since aliases let YAML expand to far more than its own length.
const MAX_CRDS_BYTES: usize = 8 << 20;
const MAX_OF_EACH: usize = 64;
const MAX_OVERVIEWS: usize = 8;
const MAX_METRICS: usize = 64;
const MAX_NAMESPACES: usize = 4096;
const MAX_PATTERNS: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Description {
    pub controllers: Vec<Controller>,
    /// The permissions that the module asks for. Only the Module's spec grants them.
    pub permissions: Vec<Rule>,
    pub connections: Vec<Connection>,
    pub http: Vec<HttpRule>,
    #[serde(deserialize_with = "objects_or_yaml")]
    pub crds: Vec<CarriedCrd>,
    pub metrics: Vec<Metric>,
    pub overview: Vec<Kind>,
    pub policies: Vec<String>,
    /// The attachments that the module asks for. Only the Module's spec makes them.
    pub attachments: Vec<Attachment>,
    pub points: Vec<Point>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Controller {
    pub name: String,
    pub primary: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub selector: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_on: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_backoff: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_source: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics_alias: Option<MetricsAlias>,
}

/// YAML is accepted so that a guest can embed a CRD's file without a parser of its own.
fn objects_or_yaml<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<CarriedCrd>, D::Error> {
    let mut crds = Vec::new();
    let mut bytes = 0;
    for entry in Vec::<Value>::deserialize(deserializer)? {
        match entry {
            Value::String(text) => {
                // Keys are read as written. kubectl would rename a property `y` to `true`, which prunes that field from
                // stored objects.
                let documents = yaml::parse(&text, yaml::Keys::AsWritten).map_err(serde::de::Error::custom)?;
                let documents: Vec<_> =
                    documents.into_iter().map(|document| CarriedCrd::new(&document.value)).collect();
                bytes += documents.iter().map(|document| document.json().len()).sum::<usize>();
                if bytes > MAX_CRDS_BYTES {
                    return Err(serde::de::Error::custom(format!("they come to more than {MAX_CRDS_BYTES} bytes")));
                }
                crds.extend(documents);
            }
            object => crds.push(CarriedCrd::new(&object)),
        }
    }
    Ok(crds)
}

impl Description {
    pub fn crd_names(&self) -> impl Iterator<Item = &str> {
        self.crds.iter().map(CarriedCrd::name)
    }

    pub(crate) fn check_attachments(&self, attachments: &[Attachment]) -> anyhow::Result<()> {
        Attachment::validate_all(attachments)?;
        for Attachment { name, .. } in attachments {
            let known = if self.policies.is_empty() { "none".into() } else { self.policies.join(", ") };
            ensure!(self.policies.contains(name), "the module has no policy {name:?}; it has {known}");
        }
        Ok(())
    }

    /// Commands list these one to a line, so a line break in one could fake another entry, or push one out of sight.
    fn shown_names(&self) -> impl Iterator<Item = String> {
        let watched = |Controller { primary, cluster, namespaces, selector, .. }: &Controller| {
            format!("{primary}{}{}{selector}", cluster.as_deref().unwrap_or_default(), namespaces.concat())
        };
        (self.controllers.iter().map(watched))
            .chain(self.permissions.iter().map(ToString::to_string))
            .chain(self.connections.iter().map(ToString::to_string))
            .chain(self.attachments.iter().map(ToString::to_string))
            .chain(self.overview.iter().map(ToString::to_string))
            .chain(self.points.iter().map(|point| point.name.clone()))
            .chain(self.policies.iter().cloned())
            .chain(self.crd_names().map(Into::into))
    }

    pub(crate) fn parse(json: &str) -> anyhow::Result<Self> {
        wasmfleet_sandbox::measure_json(json).map_err(|cause| anyhow!("it {cause}"))?;
        let description: Self = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))?;
        let counts = [
            description.controllers.len(),
            description.policies.len(),
            description.attachments.len(),
            description.points.len(),
        ];
        ensure!(counts[0] + counts[1] > 0, "it has neither controllers nor policies");
        ensure!(
            counts.iter().all(|count| *count <= MAX_OF_EACH),
            "it may have {MAX_OF_EACH} controllers, policies, attachments and points"
        );
        description.check_attachments(&description.attachments).context("attachments")?;
        ensure!(description.metrics.len() <= MAX_METRICS, "it has more than {MAX_METRICS} metrics");
        let is_short = |kind: &Kind| kind.api_version.len() + kind.kind.len() <= 512;
        ensure!(
            description.overview.len() <= MAX_OVERVIEWS && description.overview.iter().all(is_short),
            "its overview may name {MAX_OVERVIEWS} kinds"
        );
        let namespaces: usize = description.controllers.iter().map(|controller| controller.namespaces.len()).sum();
        ensure!(namespaces <= MAX_NAMESPACES, "its controllers may name {MAX_NAMESPACES} namespaces in all");
        let patterns: usize = description.points.iter().map(Point::patterns).sum();
        ensure!(patterns <= MAX_PATTERNS, "the schemas of its points may have {MAX_PATTERNS} patterns in all");
        ensure!(description.shown_names().all(|name| is_plain(&name)), "one of its names holds a control character");
        let mut names = HashSet::new();
        for controller in &description.controllers {
            let name = &controller.name;
            let plain =
                (1..=128).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            ensure!(plain, "controller name {name:?} is not 1 to 128 letters, digits, dashes, dots and underscores");
            ensure!(names.insert(name), "two controllers are named {name}");
            ensure!(controller.finalizers.len() <= MAX_OF_EACH, "{name} may have {MAX_OF_EACH} finalizers");
            Filter::new(controller).with_context(|| format!("controller {name}"))?;
            if let Some(alias) = &controller.metrics_alias {
                alias.validate().context("metricsAlias")?;
            }
        }
        crate::grant::validate(&description.permissions, &description.connections)?;
        crate::grant::http::validate(&description.http)?;
        for (index, crd) in description.crds.iter().enumerate() {
            ensure!(crd.is_named_crd(), "crds[{index}] is not a CustomResourceDefinition with a name");
            ensure!(crd.group != crate::api::GROUP, "crds[{index}] is in the host's own group");
        }
        for metric in &description.metrics {
            metric.validate().with_context(|| format!("metric {:.256}", metric.name))?;
        }
        Ok(description)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_controller(extra: Value) -> Value {
        let mut controller = json!({"name": "c", "primary": {"apiVersion": "v1", "kind": "ConfigMap"}});
        controller.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        json!({"controllers": [controller]})
    }

    #[test]
    fn a_faulty_description_is_refused_with_the_place_of_the_fault() {
        for (extra, cause) in [
            (json!({"wakeon": []}), "controllers[0].wakeon"),
            (json!({"selector": "a b"}), "invalid label selector"),
            (json!({"wakeOn": ["spec"]}), "no JSON pointer"),
            (json!({"maxBackoff": "soon"}), "maxBackoff"),
            (json!({"name": ""}), "controller name"),
        ] {
            let error = format!("{:#}", Description::parse(&with_controller(extra).to_string()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_carried_crd_has_kubectls_values_and_keeps_the_names_of_its_properties() {
        let crds = objects_or_yaml(json!(["properties: {y: {default: 0400}}\n---\n"])).unwrap();
        assert_eq!(json!(crds), json!([{"properties": {"y": {"default": 256}}}]));
    }
}

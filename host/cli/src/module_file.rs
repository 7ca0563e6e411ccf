//! The Module that an author keeps beside a component. Its source is that component.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use wasmfleet_engine::api::{
    self, Attachment, CrdPolicy, Limits, LogLevel, ProbationSpec, RecordingSpec, RevisionSpec, Source, Spec,
};
use wasmfleet_engine::{Connection, Description, HttpRule, Rule};

use crate::config::Config;
use crate::document::Document;
use crate::output::printable;

const NAMES: [&str; 3] = ["module.yaml", "module.yml", "module.json"];

pub struct ModuleFile {
    pub metadata: Metadata,
    pub config: Config,
    spec: FileSpec,
    document: Document,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    #[serde(rename = "apiVersion")]
    api_version: String,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    metadata: Metadata,
    spec: Option<FileSpec>,
    #[serde(rename = "status")]
    _status: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    pub name: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct FileSpec {
    source: Option<Source>,
    #[serde(rename = "config")]
    _config: Option<Value>,
    connections: Option<Vec<Connection>>,
    permissions: Option<Vec<Rule>>,
    http: Option<Vec<HttpRule>>,
    policies: Option<Vec<Attachment>>,
    limits: Option<Limits>,
    crds: Option<CrdPolicy>,
    suspend: Option<bool>,
    probation: Option<ProbationSpec>,
    recording: Option<RecordingSpec>,
    #[serde(rename = "logLevel")]
    log_level: Option<LogLevel>,
}

impl ModuleFile {
    /// Finds the Module file in a project's folder, or beside a component's file. Of several Modules, `name` picks one.
    pub fn beside(component: &Path, name: Option<&str>) -> Result<Option<Self>> {
        let Some(dir) = (if component.is_file() { component.parent() } else { Some(component) }) else {
            return Ok(None);
        };
        match &NAMES.iter().map(|file| dir.join(file)).filter(|path| path.is_file()).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [path] => Self::pick(Document::read_all(path)?, name),
            [one, other, ..] => bail!("there are both {} and {}; keep one", one.display(), other.display()),
        }
    }

    fn pick(documents: Vec<Document>, name: Option<&str>) -> Result<Option<Self>> {
        let is_other = |document: &Document| {
            let group = document.value["apiVersion"].as_str().filter(|version| !version.starts_with(api::GROUP));
            group.is_some() && document.value["kind"].as_str().is_some_and(|kind| kind != api::KIND)
        };
        // `kubectl get` prints several objects as one List.
        let unpack = |document: Document| {
            if document.value["kind"] == "List" { document.at("items").items() } else { vec![document] }
        };
        let (others, modules): (Vec<_>, Vec<_>) = documents.into_iter().flat_map(unpack).partition(is_other);
        for other in &others {
            eprintln!("note: {other}: this is no Module, and is left to kubectl");
        }
        let mut modules = modules.into_iter().map(Self::parse).collect::<Result<Vec<_>>>()?;
        if modules.len() > 1 {
            let names: Vec<_> = modules.iter().map(|module| module.metadata.name.as_str()).collect();
            let Some(picked) = names.iter().position(|candidate| Some(*candidate) == name) else {
                return Err(modules[1]
                    .document
                    .error(format_args!("there are several Modules; pick one with --name: {}", names.join(", "))));
            };
            modules.swap(0, picked);
        }
        Ok(modules.into_iter().next())
    }

    fn parse(mut document: Document) -> Result<Self> {
        // The server's fields are dropped, so that the output of `kubectl get` is accepted.
        if let Some(metadata) = document.value.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|name, _| !crate::testing::SET_BY_THE_SERVER.contains(&name.as_str()));
        }
        let Manifest { api_version, metadata, spec, .. } = document.decode()?;
        for (field, is_right, right) in [
            ("apiVersion", api_version == api::API_VERSION, api::API_VERSION),
            ("kind", document.value["kind"] == api::KIND, api::KIND),
        ] {
            if !is_right {
                return Err(document.at(field).error(format_args!("it must be {right}")));
            }
        }
        let spec = spec.unwrap_or_default();
        let at = document.at("spec");
        let check = |place: Document, result: Result<()>| {
            result.map_err(|error| place.named_in(&format!("{error:#}")).error(error))
        };
        for (rule, place) in spec.permissions.iter().flatten().zip(at.at("permissions").items()) {
            check(place, rule.validate())?;
        }
        for (attachment, place) in spec.policies.iter().flatten().zip(at.at("policies").items()) {
            check(place, attachment.validate())?;
        }
        if let Some(limits) = &spec.limits {
            check(at.at("limits"), limits.per_call().map(drop))?;
        }
        if let Some(probation) = &spec.probation {
            check(at.at("probation"), probation.duration().map(drop))?;
        }
        if let Some(recording) = &spec.recording {
            check(at.at("recording"), recording.max_bytes().map(drop))?;
        }
        Ok(Self { metadata, config: Config::of(&at.at("config"))?, spec, document })
    }

    pub fn source(&self) -> Option<&Source> {
        self.spec.source.as_ref()
    }

    pub fn limits(&self) -> Option<Limits> {
        self.spec.limits.clone()
    }

    /// A list that the file has is granted exactly. For a list that it lacks, the component gets what it asks for.
    pub fn revision(&self, ungranted: RevisionSpec, wanted: &Description) -> Result<RevisionSpec> {
        let FileSpec { connections, permissions, http, policies, .. } = &self.spec;
        for (attachment, place) in policies.iter().flatten().zip(self.document.at("spec").at("policies").items()) {
            if !wanted.policies.contains(&attachment.name) {
                return Err(place
                    .at("name")
                    .error(format_args!("the module has no such policy; it has [{}]", wanted.policies.join(", "))));
            }
        }
        for (rule, place) in http.iter().flatten().zip(self.document.at("spec").at("http").items()) {
            rule.validate().map_err(|cause| place.error(format_args!("{cause:#}")))?;
        }
        let revision = RevisionSpec {
            connections: connections.clone().unwrap_or(wanted.connections.clone()),
            permissions: permissions.clone().unwrap_or(wanted.permissions.clone()),
            http: http.clone().unwrap_or(wanted.http.clone()),
            policies: policies.clone().unwrap_or(wanted.attachments.clone()),
            ..ungranted
        };
        for rule in wanted.permissions.iter().filter(|rule| !rule.is_covered_by(&revision.permissions)) {
            eprintln!(
                "warning: {}: the module asks for more: {}",
                self.document.at("spec").at("permissions"),
                printable(&rule.to_string())
            );
        }
        for rule in wanted.http.iter().filter(|rule| !rule.is_reached_by(&revision.http)) {
            eprintln!("warning: {}: the module asks for more: {rule}", self.document.at("spec").at("http"));
        }
        Ok(revision)
    }

    /// Of the fields outside the revision, those that the file leaves out stay as they are.
    pub fn lay_over(&self, spec: Spec) -> Spec {
        let FileSpec { crds, suspend, probation, recording, log_level, .. } = &self.spec;
        Spec {
            crds: crds.unwrap_or(spec.crds),
            suspend: suspend.unwrap_or(spec.suspend),
            probation: probation.clone().unwrap_or(spec.probation),
            recording: recording.clone().or(spec.recording),
            log_level: log_level.or(spec.log_level),
            ..spec
        }
    }

    /// Points to the field that the API server's refusal is about.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        let text = format!("{error:#}");
        match text.split_once(" is invalid: ") {
            Some((_, complaint)) => self.document.named_in(complaint).error(error),
            None => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: wasmfleet.dev/v1alpha1\nkind: Module\nmetadata: {name: a}\n";

    fn pick(text: &str, name: Option<&str>) -> Result<Option<ModuleFile>> {
        ModuleFile::pick(Document::parse_all(Path::new("module.yaml"), text)?, name)
    }

    #[test]
    fn a_mistake_anywhere_in_a_module_is_placed() {
        for (spec, place) in [
            ("  permision: []", "5: spec.permision: unknown field"),
            ("  permissions:\n  - verb: [get]", "6: spec.permissions[0].verb: unknown field"),
            (
                "  permissions:\n  - points: [a/b]\n  - {apiGroups: [''], resources: [pods]}",
                "7: spec.permissions[1]: the rule has no verbs",
            ),
            ("  limits:\n    memroy: 1Gi", "6: spec.limits.memroy: unknown field"),
            ("  limits:\n    memory: lots", "6: spec.limits.memory: "),
            ("  probation: {perod: 1s}", "5: spec.probation.perod: unknown field"),
            ("  recording: {passes: Some}", "5: spec.recording.passes"),
            (
                "  policies:\n  - {name: a, point: admission, match: {rule: []}}",
                "6: spec.policies[0].match.rule: unknown field",
            ),
            ("  config: [a]", "5: spec.config: it must be a map"),
        ] {
            let error = pick(&format!("{HEAD}spec:\n{spec}\n"), None).err().expect(spec).to_string();
            assert!(error.starts_with(&format!("module.yaml:{place}")), "{error}");
        }
    }

    #[test]
    fn a_module_may_be_in_a_list() {
        let text = format!("apiVersion: v1\nkind: List\nitems:\n- {}", HEAD.replace('\n', "\n  "));
        assert_eq!(pick(&text, None).unwrap().unwrap().metadata.name, "a");
    }

    #[test]
    fn of_several_modules_the_name_picks_one_and_none_is_guessed() {
        let text = format!("{HEAD}---\napiVersion: v1\nkind: Namespace\n---\n{}", HEAD.replace("name: a", "name: b"));
        assert_eq!(pick(&text, Some("b")).unwrap().unwrap().metadata.name, "b");
        assert!(pick(&text, None).err().unwrap().to_string().contains("--name: a, b"));
    }
}

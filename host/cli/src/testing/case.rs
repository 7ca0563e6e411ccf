//! The files in a project's `cases`.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::services::{ExpectedRequest, Stub};
use crate::config::Config;
use crate::document::Document;
use crate::input;

#[derive(Default)]
pub struct Suite {
    pub cases: Vec<Case>,
    /// CRDs are installed once, before any case, wherever they are written.
    pub crds: Vec<Document>,
}

pub struct Case {
    pub name: String,
    pub document: Document,
    /// Replaces the Module's config.
    pub config: Option<Config>,
    pub given: Vec<Document>,
    pub stubs: Vec<Stub>,
    pub changes: Vec<Change>,
    pub expect: Vec<Document>,
    pub absent: Vec<Document>,
    pub requests: Vec<(ExpectedRequest, Document)>,
    pub logs: Vec<String>,
    pub fails: Option<String>,
    pub review: Option<(Review, Verdict)>,
    pub skip: Vec<Check>,
}

pub enum Change {
    Apply(Document),
    Delete(Document),
    Wait(Duration),
    Http(Vec<Stub>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Review {
    pub policy: Option<String>,
    pub point: Option<String>,
    pub object: Value,
    /// If there is a context, the policy is asked directly, even at admission.
    pub context: Option<Value>,
    #[serde(default)]
    pub delete: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Allow,
    Deny(String),
    Change(Value),
    Error(String),
}

/// The automatic checks, which need no work from the author.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    SecondPass,
    Interruption,
    Deletion,
    Conflict,
    Lag,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SecondPass => "second-pass",
            Self::Interruption => "interruption",
            Self::Deletion => "deletion",
            Self::Conflict => "conflict",
            Self::Lag => "lag",
        })
    }
}

type Object = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<String>,
    config: Option<Object>,
    #[serde(rename = "given")]
    _given: Option<Vec<Object>>,
    #[serde(rename = "http")]
    _http: Option<Vec<Object>>,
    changes: Option<Vec<WrittenChange>>,
    #[serde(rename = "expect")]
    _expect: Option<Vec<Object>>,
    #[serde(rename = "absent")]
    _absent: Option<Vec<Object>>,
    #[serde(rename = "requests")]
    _requests: Option<Vec<Object>>,
    logs: Option<Vec<String>>,
    fails: Option<String>,
    review: Option<Review>,
    verdict: Option<Value>,
    skip: Option<Vec<Check>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenChange {
    apply: Option<Object>,
    delete: Option<Object>,
    wait: Option<String>,
    http: Option<Vec<Object>>,
}

impl Suite {
    /// A file, or those in a folder and below it.
    pub fn read(path: &Path) -> Result<Self> {
        path.metadata().with_context(|| format!("there are no cases, since {} cannot be read", path.display()))?;
        let is_case = |file: &std::path::PathBuf| {
            file.extension().is_some_and(|extension| {
                ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
            })
        };
        let files = if path.is_dir() {
            crate::project::files(path).into_keys().filter(is_case).collect()
        } else {
            vec![path.to_owned()]
        };
        let mut suite = Self::default();
        for file in files {
            suite.add(Document::read_all(&file)?)?;
        }
        ensure!(!suite.cases.is_empty(), "there is no case in {}", path.display());
        Ok(suite)
    }

    fn add(&mut self, documents: Vec<Document>) -> Result<()> {
        let is_crd = |document: &Document| document.value["kind"] == "CustomResourceDefinition";
        // A top-level array is unpacked, since JSON has no other way to hold several documents.
        for document in documents
            .into_iter()
            .flat_map(|document| if document.value.is_array() { document.items() } else { vec![document] })
        {
            if is_crd(&document) {
                self.crds.push(object(document, true)?);
                continue;
            }
            let mut case = Case::parse(document)?;
            self.crds.extend(case.given.extract_if(.., |object| is_crd(object)));
            self.cases.push(case);
        }
        Ok(())
    }
}

impl Case {
    fn parse(document: Document) -> Result<Self> {
        let Written { name, config, changes, logs, fails, review, verdict, skip, .. } = document.decode()?;
        let objects = |field, is_named| {
            document.at(field).items().into_iter().map(|item| object(item, is_named)).collect::<Result<Vec<_>>>()
        };
        let change =
            |(change, at): (WrittenChange, Document)| match (change.apply, change.delete, change.wait, change.http) {
                (Some(_), None, None, None) => object(at.at("apply"), true).map(Change::Apply),
                (None, Some(_), None, None) => object(at.at("delete"), true).map(Change::Delete),
                (None, None, Some(time), None) => {
                    input::period(&time).map(Change::Wait).map_err(|cause| at.at("wait").error(cause))
                }
                (None, None, None, Some(_)) => Stub::parse_all(&at.at("http")).map(Change::Http),
                _ => Err(at.error("a change has exactly one of apply, delete, wait and http")),
            };
        let review = match (review, verdict) {
            (Some(review), Some(_)) => Some((review, parse_verdict(document.at("verdict"))?)),
            (None, None) => None,
            _ => return Err(document.error("review and verdict go together")),
        };
        let case = Self {
            name: name.unwrap_or_else(|| document.to_string()),
            config: config.map(|_| Config::of(&document.at("config"))).transpose()?,
            given: objects("given", true)?,
            stubs: Stub::parse_all(&document.at("http"))?,
            changes: changes
                .into_iter()
                .flatten()
                .zip(document.at("changes").items())
                .map(change)
                .collect::<Result<_>>()?,
            expect: objects("expect", false)?,
            absent: objects("absent", false)?,
            requests: document.at("requests").items().into_iter().map(ExpectedRequest::parse).collect::<Result<_>>()?,
            logs: logs.unwrap_or_default(),
            fails,
            review,
            skip: skip.unwrap_or_default(),
            document: document.clone(),
        };
        if case.given.is_empty() && case.changes.is_empty() && case.expect.is_empty() && case.review.is_none() {
            return Err(document.error("a case needs at least one of given, changes, expect and review"));
        }
        Ok(case)
    }
}

fn parse_verdict(mut verdict: Document) -> Result<Verdict> {
    if let Some(word @ ("deny" | "error")) = verdict.value.as_str() {
        verdict.value = json!({word: ""});
    }
    verdict.decode()
}

fn object(document: Document, is_named: bool) -> Result<Document> {
    let value = &document.value;
    let has_name = ["name", "generateName"].iter().any(|name| document.value["metadata"][name].is_string());
    let needs = [
        ("apiVersion", value["apiVersion"].is_string()),
        ("kind", value["kind"].is_string()),
        ("metadata.name", has_name || !is_named),
    ];
    match needs.iter().find(|(_, is_there)| !is_there) {
        Some((field, _)) => Err(document.error(format_args!("an object needs its {field}, as a string"))),
        None if !value["metadata"].is_object() && !value["metadata"].is_null() => {
            Err(document.at("metadata").error("it must be a map"))
        }
        None => Ok(document),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_anywhere_in_a_case_is_placed() {
        for (text, place) in [
            ("name: a\nexpcet: []", "2: expcet: unknown field"),
            ("given:\n- {kind: Pod}", "2: given[0]: an object needs its apiVersion"),
            ("changes:\n- wait: 1s\n- aply: {}", "3: changes[1].aply: unknown field"),
            ("changes:\n- wait: soon", "2: changes[0].wait: expected a duration"),
            ("changes:\n- {wait: 1s, delete: {}}", "2: changes[0]: a change has exactly one"),
            ("review: {object: 1}\nverdict: alow", "2: verdict: unknown variant"),
            ("review: {object: 1, contxt: 1}\nverdict: allow", "1: review.contxt: unknown field"),
            ("review: {object: 1}", "1: review and verdict go together"),
            ("skip:\n- lagg", "2: skip[0]: unknown variant"),
            ("http:\n- {method: get, url: '*'}", "2: http[0].method: it must be a method in capitals"),
            ("http:\n- {method: GET, url: /v1}", "2: http[0].url: it must be a whole URL"),
            ("http:\n- {method: GET, url: '*', stauts: 404}", "2: http[0].stauts: unknown field"),
            ("http:\n- {method: GET, url: '*', status: 404, error: down}", "2: http[0]: a stub has either"),
            ("requests:\n- {url: '*'}", "2: requests[0]: missing field"),
            ("name: nothing", "1: a case needs at least one"),
        ] {
            let error =
                Suite::default().add(Document::parse_all(Path::new("c.yaml"), text).unwrap()).unwrap_err().to_string();
            assert!(error.starts_with(&format!("c.yaml:{place}")), "{error}");
        }
    }
}

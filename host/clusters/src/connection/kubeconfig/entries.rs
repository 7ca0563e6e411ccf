//! The contexts, clusters and users of a kubeconfig, whether it comes from files or from a Secret.
//!
//! Only the entries that are used have to be well formed. No message quotes a value, since any could be a credential.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::connection::bad;
use crate::{Result, text, yaml};

#[derive(Default)]
pub(in crate::connection) struct Kubeconfig {
    pub current_context: Option<String>,
    pub contexts: BTreeMap<String, Entry>,
    pub clusters: BTreeMap<String, Entry>,
    pub users: BTreeMap<String, Entry>,
}

#[derive(Default)]
pub(in crate::connection) struct Entry {
    fields: Value,
    /// The folder of its file, where its relative paths start.
    pub dir: PathBuf,
}

impl Kubeconfig {
    /// Whatever an earlier file has set stays.
    pub fn add(&mut self, bytes: &[u8], dir: &Path) -> Result<()> {
        let text = text::decode(bytes).ok_or_else(|| bad("the kubeconfig is not text in UTF-8 or UTF-16"))?;
        let documents = yaml::parse(&text, yaml::Keys::AsKubectl).map_err(|error| {
            bad(format!("the kubeconfig is not valid YAML (line {}, column {})", error.line, error.column))
        })?;
        for document in documents {
            if !document.value.is_object() {
                return Err(bad("it is not a kubeconfig: it has no contexts"));
            }
            let top = Entry { fields: document.value, dir: dir.into() };
            if self.current_context.is_none() {
                self.current_context = top.string("current-context")?.map(Into::into);
            }
            for (what, entries) in
                [("context", &mut self.contexts), ("cluster", &mut self.clusters), ("user", &mut self.users)]
            {
                for named in top.list(&format!("{what}s"))? {
                    let name = match &named["name"] {
                        Value::Null => "",
                        Value::String(name) => name,
                        _ => return Err(bad(format!("the name of a {what} is not a string; put it in quotes"))),
                    };
                    entries.entry(name.into()).or_insert(Entry { fields: named[what].clone(), dir: dir.into() });
                }
            }
        }
        Ok(())
    }

    pub fn cluster_of(&self, context: &Entry) -> Result<&Entry> {
        let name = context.string("cluster")?.unwrap_or_default();
        self.clusters
            .get(name)
            .ok_or_else(|| bad("the kubeconfig's context names a cluster that is not among its clusters"))
    }
}

impl Entry {
    /// Tools write an unset field as null or as empty.
    pub fn get(&self, field: &str) -> Option<&Value> {
        self.fields.get(field).filter(|value| is_set(value))
    }

    pub fn string(&self, field: &str) -> Result<Option<&str>> {
        match self.get(field) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(bad(format!("the kubeconfig's {field} is not a string"))),
        }
    }

    pub fn flag(&self, field: &str) -> Result<bool> {
        let flag = self.get(field).map_or(Some(false), Value::as_bool);
        flag.ok_or_else(|| bad(format!("the kubeconfig's {field} is neither true nor false")))
    }

    pub fn list(&self, field: &str) -> Result<&[Value]> {
        match self.get(field) {
            None => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(bad(format!("the kubeconfig's {field} is not a list"))),
        }
    }

    pub fn decode<T: serde::de::DeserializeOwned>(&self, field: &str) -> Result<Option<T>> {
        let Some(mut value) = self.get(field).cloned() else { return Ok(None) };
        if let Some(members) = value.as_object_mut() {
            members.retain(|_, member| is_set(member));
        }
        serde_path_to_error::deserialize(value).map(Some).map_err(|error| {
            let path = format!("{field}.{}", error.path());
            bad(format!("the kubeconfig's {} is malformed", path.trim_end_matches('.')))
        })
    }

    /// Base64, which may be wrapped over several lines.
    pub fn data(&self, field: &str) -> Result<Option<Vec<u8>>> {
        let Some(text) = self.string(field)? else { return Ok(None) };
        let bytes = STANDARD.decode(text.split_whitespace().collect::<String>());
        bytes.map(Some).map_err(|_| bad(format!("the kubeconfig's {field} is not base64")))
    }

    pub fn path(&self, field: &str) -> Result<Option<PathBuf>> {
        Ok(self.string(field)?.map(|path| self.dir.join(path)))
    }

    /// What `FIELD-data` holds, or else the file that `FIELD` names.
    pub fn data_or_file(&self, field: &str) -> Result<Option<Vec<u8>>> {
        if let Some(data) = self.data(&format!("{field}-data"))? {
            return Ok(Some(data));
        }
        let Some(path) = self.path(field)? else { return Ok(None) };
        // The path is not shown, since a key is sometimes pasted in its place.
        std::fs::read(path).map(Some).map_err(|error| bad(format!("cannot read the file of its {field}: {error}")))
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
    }
}

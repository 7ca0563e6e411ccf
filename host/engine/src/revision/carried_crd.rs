//! A CRD that a module carries. It is kept as text, since its parsed form takes over ten times the memory.

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use wasmfleet_clusters::Kind;

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct CarriedCrd {
    /// None unless it is a CustomResourceDefinition with a name.
    #[serde(skip)]
    name: Option<String>,
    #[serde(skip)]
    pub(crate) group: String,
    #[serde(skip)]
    pub(crate) served_kinds: Vec<Kind>,
    json: Box<RawValue>,
}

impl CarriedCrd {
    pub(crate) fn new(crd: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (group, kind) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]));
        let served =
            crd["spec"]["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
        Self {
            name: crd["metadata"]["name"]
                .as_str()
                .filter(|_| crd["kind"] == "CustomResourceDefinition")
                .map(Into::into),
            served_kinds: served
                .map(|version| Kind::new(format!("{group}/{}", text(&version["name"])), &kind))
                .collect(),
            group,
            json: serde_json::value::to_raw_value(crd).expect("a Value is JSON"),
        }
    }

    pub(crate) fn is_named_crd(&self) -> bool {
        self.name.is_some()
    }

    pub(crate) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn json(&self) -> &str {
        self.json.get()
    }
}

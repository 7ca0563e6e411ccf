//! The objects of a kind at a glance, from its own printer columns and conditions. Nothing here knows any kind.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use wasmfleet_clusters::{Cluster, Kind, Result};

use crate::output;

const MAX_ROWS: usize = 30;
/// What follows this in the message of a condition that holds is shown.
const WARNING: &str = "Warning: ";
/// For a kind that has no conditions.
const WARNING_ANNOTATION: &str = "wasmfleet.dev/warning";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    column_definitions: Vec<Column>,
    rows: Option<Vec<Row>>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    priority: u32,
}

#[derive(Deserialize)]
struct Row {
    cells: Vec<Value>,
    object: Value,
}

impl Row {
    fn key(&self) -> String {
        ["namespace", "name"]
            .iter()
            .filter_map(|field| self.object["metadata"][field].as_str())
            .collect::<Vec<_>>()
            .join("/")
    }

    /// A condition with no message is skipped here, as it is in the text.
    fn is_sound(&self) -> bool {
        let mut conditions = self.object["status"]["conditions"].as_array().into_iter().flatten();
        conditions
            .all(|condition| condition["status"] == "True" || condition["message"].as_str().is_none_or(str::is_empty))
    }

    /// Conditions that do not hold, and the warnings of those that do or of the object itself.
    fn troubles(&self) -> Vec<String> {
        let kind = self.object["kind"].as_str().unwrap_or_default();
        let mut troubles = Vec::new();
        for condition in self.object["status"]["conditions"].as_array().into_iter().flatten() {
            let name = text(&condition["type"]);
            // Some kinds start each type with their own name.
            let name = name.strip_prefix(kind).filter(|rest| !rest.is_empty()).unwrap_or(&name);
            let message = condition["message"].as_str().unwrap_or_default();
            match condition["status"].as_str() {
                _ if message.is_empty() => {}
                Some("True") => troubles.extend(message.split_once(WARNING).map(|(_, warning)| warning.to_owned())),
                Some("False") => troubles.push(format!("not {name}: {message}")),
                _ => troubles.push(format!("{name} is unknown: {message}")),
            }
        }
        troubles.extend(self.object["metadata"]["annotations"][WARNING_ANNOTATION].as_str().map(String::from));
        troubles.iter().map(|trouble| format!("{}: {trouble}", self.key())).collect()
    }
}

fn text(cell: &Value) -> String {
    match cell {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[derive(Default)]
pub struct Overview {
    /// Empty if there are no such objects.
    pub text: String,
    /// The objects with a condition that does not hold, each as its kind and key.
    pub unsound: Vec<String>,
    /// Whether an outage has kept the objects from being read.
    pub may_recover: bool,
}

pub async fn of(cluster: &Arc<Cluster>, kind: &Kind, namespace: Option<&str>) -> Overview {
    read(cluster, kind, namespace).await.unwrap_or_else(|cause| Overview {
        text: format!("{kind} cannot be shown: {cause}"),
        unsound: vec![kind.to_string()],
        may_recover: cause.is_outage(),
    })
}

async fn read(cluster: &Arc<Cluster>, kind: &Kind, namespace: Option<&str>) -> Result<Overview> {
    let namespace = if cluster.resolve(kind, None).await?.namespaced { namespace } else { None };
    let table: Table = cluster.objects(&kind.api_version, &kind.kind, namespace).await?.table().await?;
    let Some(mut rows) = table.rows.filter(|rows| !rows.is_empty()) else { return Ok(Overview::default()) };
    let unsound = rows.iter().filter(|row| !row.is_sound()).map(|row| format!("{} {}", kind.kind, row.key())).collect();
    // Those in trouble come first, so that they are never the ones left out.
    rows.sort_by_cached_key(|row| row.troubles().is_empty());
    let left_out = rows.split_off(rows.len().min(MAX_ROWS)).len();

    // The first column is the name, which the kind and the key replace.
    let shown: Vec<_> =
        table.column_definitions.iter().enumerate().skip(1).filter(|(_, column)| column.priority == 0).collect();
    let header =
        std::iter::once(&kind.kind).chain(shown.iter().map(|(_, column)| &column.name)).map(|name| name.to_uppercase());
    let cells = |row: &Row| {
        std::iter::once(row.key())
            .chain(shown.iter().map(|(index, _)| text(row.cells.get(*index).unwrap_or_default())))
            .collect::<Vec<_>>()
    };
    let mut lines = vec![output::table(header.collect::<Vec<_>>(), rows.iter().map(cells))];
    if left_out > 0 {
        lines.push(format!("and {left_out} more"));
    }
    lines.extend(rows.iter().flat_map(Row::troubles).map(|trouble| format!("  {trouble}")));
    Ok(Overview { text: lines.join("\n"), unsound, may_recover: false })
}

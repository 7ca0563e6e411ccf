//! Whether objects are as a case expects, and if not, a diff.

use anyhow::Result;
use serde_json::Value;
use wasmfleet_engine::yaml_diff;

use super::comparison::Blur;
use super::pattern::{has, shaped_like};
use super::world::{World, api, blame};
use crate::document::Document;

/// A diff from the pattern to the value. None if the value matches the pattern.
pub fn mismatch(value: &Value, pattern: &Value) -> Option<String> {
    let blur = Blur::default();
    let mut pattern = pattern.clone();
    wasmfleet_clusters::fold_string_data(&mut pattern);
    let value = blur.value(value);
    let pattern = blur.value(&pattern);
    (!has(&value, &pattern)).then(|| yaml_diff(&pattern, &shaped_like(&value, &pattern)))
}

/// The objects of the pattern's kind and namespace, and of its name if it has one.
async fn candidates(world: &World, pattern: &Document) -> Result<Vec<Value>> {
    let list = async { api(&world.keeper, &pattern.value).await?.0.list::<Value>().await };
    let mut objects = list.await.map_err(|error| blame(pattern, error.into()))?;
    let name = &pattern.value["metadata"]["name"];
    objects.retain(|object| name.is_null() || object["metadata"]["name"] == *name);
    Ok(objects)
}

/// What is wrong, for each expectation that is not met. Each needs an object of its own.
pub async fn unmet(world: &World, expect: &[Document], absent: &[Document]) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    let mut taken = Vec::new();
    for pattern in expect {
        let mut objects = candidates(world, pattern).await?;
        objects.retain(|object| {
            pattern.value["metadata"]["name"].is_string() || !taken.contains(&object["metadata"]["uid"])
        });
        let differences = objects.iter().map(|object| (mismatch(object, &pattern.value), object));
        match differences.min_by_key(|(difference, _)| difference.as_ref().map(String::len)) {
            Some((None, object)) => taken.push(object["metadata"]["uid"].clone()),
            Some((Some(difference), _)) => {
                faults.push(format!("{pattern}: the object differs (- expected, + found)\n{difference}"))
            }
            None => {
                faults.push(format!("{pattern}: there is no such object\n{}", yaml_diff(&pattern.value, &Value::Null)))
            }
        }
    }
    for pattern in absent {
        let found =
            candidates(world, pattern).await?.into_iter().find(|object| mismatch(object, &pattern.value).is_none());
        faults.extend(found.map(|object| {
            format!("{pattern}: it is there\n{}", yaml_diff(&Value::Null, &Blur::default().object(&object)))
        }));
    }
    Ok(faults)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_can_be_expected_in_plain_text() {
        let secret = |field: &str, value: &str| json!({"apiVersion": "v1", "kind": "Secret", field: {"a": value}});
        assert_eq!(mismatch(&secret("data", "Yg=="), &secret("stringData", "b")), None);
        assert!(mismatch(&secret("data", "Yg=="), &secret("stringData", "c")).is_some());
    }
}

//! Whether objects are as a case expects, and if not, a diff.

use anyhow::Result;
use serde_json::{Value, json};
use wasmfleet_engine::yaml_diff;

use super::comparison::Blur;
use super::world::{World, api, blame};
use crate::document::Document;

/// Whether `value` has all that `pattern` has.
pub fn has(value: &Value, pattern: &Value) -> bool {
    shaped_like(value, pattern) == *pattern
}

/// The parts of `value` that `pattern` speaks of. Null stands for absent. Lists go item by item, and conditions by type.
fn shaped_like(value: &Value, pattern: &Value) -> Value {
    match (value, pattern) {
        (Value::Object(_) | Value::Null, Value::Object(wanted)) if !(value.is_null() && wanted.is_empty()) => {
            let member = |(name, pattern): (&String, &Value)| match (name.as_str(), &value[name], pattern) {
                ("conditions", Value::Array(held), Value::Array(wanted)) if !wanted.is_empty() => {
                    let of_type = |wanted| {
                        held.iter().find(|held| held["type"] == Value::get(wanted, "type").cloned().unwrap_or_default())
                    };
                    (
                        name.clone(),
                        wanted.iter().filter_map(|wanted| Some(shaped_like(of_type(wanted)?, wanted))).collect(),
                    )
                }
                (_, member, _) => (name.clone(), shaped_like(member, pattern)),
            };
            wanted.iter().map(member).collect()
        }
        (Value::Array(items), Value::Array(_)) => {
            items.iter().enumerate().map(|(index, item)| shaped_like(item, &pattern[index])).collect()
        }
        (Value::Number(held), Value::Number(wanted))
            if (held.is_f64() || wanted.is_f64()) && held.as_f64() == wanted.as_f64() =>
        {
            pattern.clone()
        }
        // The API server drops most empty lists and maps.
        (Value::Null, Value::Array(_) | Value::Object(_)) if *pattern == json!([]) || *pattern == json!({}) => {
            pattern.clone()
        }
        _ => value.clone(),
    }
}

/// From the pattern to the value. None if the value has it.
pub fn mismatch(value: &Value, pattern: &Value) -> Option<String> {
    let blur = Blur::default();
    let mut pattern = pattern.clone();
    wasmfleet_clusters::fold_string_data(&mut pattern);
    let (value, pattern) = (blur.value(value), blur.value(&pattern));
    (!has(&value, &pattern)).then(|| yaml_diff(&pattern, &shaped_like(&value, &pattern)))
}

/// Those of its kind and namespace, and of its name if it has one.
async fn candidates(world: &World, pattern: &Document) -> Result<Vec<Value>> {
    let list = async { api(&world.keeper, &pattern.value).await?.0.list::<Value>().await };
    let mut objects = list.await.map_err(|error| blame(pattern, error.into()))?;
    let name = &pattern.value["metadata"]["name"];
    objects.retain(|object| name.is_null() || object["metadata"]["name"] == *name);
    Ok(objects)
}

/// What is wrong, for each expectation that is not met. Each needs an object of its own.
pub async fn unmet(world: &World, expect: &[Document], absent: &[Document]) -> Result<Vec<String>> {
    let (mut faults, mut taken) = (Vec::new(), Vec::new());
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
    use super::*;

    #[test]
    fn a_secret_can_be_expected_in_plain_text() {
        let secret = |field: &str, value: &str| json!({"apiVersion": "v1", "kind": "Secret", field: {"a": value}});
        assert_eq!(mismatch(&secret("data", "Yg=="), &secret("stringData", "b")), None);
        assert!(mismatch(&secret("data", "Yg=="), &secret("stringData", "c")).is_some());
    }

    #[test]
    fn a_pattern_needs_its_own_fields_whole_lists_and_the_conditions_that_it_names() {
        let value =
            json!({"a": 1, "list": [{"x": 1, "y": 2}], "conditions": [{"type": "A"}, {"type": "B", "status": "True"}]});
        for met in [
            json!({"a": 1.0, "b": null}),
            json!({"list": [{"x": 1}]}),
            json!({"conditions": [{"type": "B", "status": "True"}]}),
            json!({"none": {"deeper": null}, "empty": []}),
        ] {
            assert!(has(&value, &met), "{met}");
        }
        for unmet in [
            json!({"a": null}),
            json!({"a": "1"}),
            json!({"list": []}),
            json!({"list": [{}, {}]}),
            json!({"conditions": [{"type": "C"}]}),
            json!({"none": {"x": 1}}),
        ] {
            assert!(!has(&value, &unmet), "{unmet}");
        }
        assert!(!has(&json!(9007199254740992u64), &json!(9007199254740993u64)));
    }
}

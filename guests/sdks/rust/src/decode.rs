//! Reading the host's JSON. An error names the field that does not fit.

use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Decodes config that a person wrote. It tracks the path while parsing, which is exact but slow.
pub(crate) fn decode_config<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
        .map_err(|error| Error::new(without_position(&error.to_string())))
}

/// Decodes quickly, and works out the field's path only after a failure.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| locate(json, &error))
}

fn locate(json: &str, error: &serde_json::Error) -> Error {
    let earlier_lines = json.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum::<usize>();
    let message = error.to_string();
    match path_at_end(&json[..json.floor_char_boundary(earlier_lines + error.column())]) {
        path if path.is_empty() => Error::new(without_position(&message)),
        path => Error::new(format!("{path}: {}", without_position(&message))),
    }
}

/// The position in the JSON that crossed the boundary means nothing to whoever wrote the YAML.
fn without_position(message: &str) -> &str {
    message.rsplit_once(" at line ").map_or(message, |(cause, _)| cause)
}

enum Open<'a> {
    Object(Option<&'a str>),
    List(usize),
}

/// Returns the path of the field at which this prefix of a JSON document ends.
fn path_at_end(beginning: &str) -> String {
    let (mut open, mut bytes) = (Vec::new(), beginning.bytes().enumerate());
    while let Some((start, byte)) = bytes.next() {
        match (byte, open.last_mut()) {
            (b'{', _) => open.push(Open::Object(None)),
            (b'[', _) => open.push(Open::List(0)),
            (b'}' | b']', _) => {
                open.pop();
            }
            (b',', Some(Open::Object(key))) => *key = None,
            (b',', Some(Open::List(index))) => *index += 1,
            (b'"', innermost) => {
                let mut is_escaped = false;
                let end = bytes.find(|(_, byte)| {
                    let was_escaped = is_escaped;
                    is_escaped = !was_escaped && *byte == b'\\';
                    !was_escaped && *byte == b'"'
                });
                if let (Some(Open::Object(key @ None)), Some((end, _))) = (innermost, end) {
                    *key = Some(&beginning[start + 1..end]);
                }
            }
            _ => {}
        }
    }
    let step = |open: &Open| match open {
        Open::Object(key) => key.map(|key| format!(".{key}")).unwrap_or_default(),
        Open::List(index) => format!("[{index}]"),
    };
    open.iter().map(step).collect::<String>().trim_start_matches('.').into()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn both_ways_name_the_same_field() {
        for (json, field) in [
            (r#"{"metadata":{"labels":{"a":"\"}]é,\\"},"name":55}}"#, "metadata.name: "),
            (
                r#"{"spec":{"containers":[{"name":"a"},{"ports":[{"containerPort":"x"}]}]}}"#,
                "spec.containers[1].ports[0].containerPort: ",
            ),
            ("{\"spec\":\n{\"containers\":[{\"args\":[{}]}]}}", "spec.containers[0].args[0]: "),
            (r#"{"spec":{"hostname":[]}}"#, "spec.hostname: "),
            ("7", "invalid type"),
        ] {
            let [quick, exact] = [decode::<Pod>, decode_config].map(|decode| decode(json).unwrap_err().to_string());
            assert!(quick.starts_with(field), "{quick}");
            assert_eq!(quick, exact);
        }
    }
}

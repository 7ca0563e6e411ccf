//! How much a guest may hand over. This is checked before any [`crate::Host`] sees it, so none has to look again.

use crate::abi::{Change, Cluster, Endpoint, Error, Failure, Kind, Operation, Query, SecretKey, Verdict};

const MAX_NAME_LENGTH: usize = 1024;
const MAX_ENDPOINT_BYTES: usize = 16 << 10;
/// The limit for a selector, for options, and for a query's field paths together.
const MAX_SETTING_BYTES: usize = 64 << 10;
/// Far more than is ever shown, so that a Secret in the part that is shown is still recognised.
const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_FIELDS: usize = 64;
const MAX_OPERATIONS: usize = 20_000;
const MAX_JSON_BYTES: usize = 8 << 20;
/// Parsers stop at 128, and the host puts a few levels of its own around a guest's JSON.
const MAX_JSON_DEPTH: usize = 120;
/// A parsed value can take eighty times the bytes of its text.
const MAX_VALUES: usize = 500_000;
pub(crate) const MAX_RANDOM_BYTES: u32 = 1 << 20;
const BYTES_BETWEEN_PAUSES: usize = 1 << 20;

type Checked = Result<(), Error>;

fn at_most(longest: usize, what: &str, bytes: usize) -> Checked {
    let over = || Error::Invalid(format!("{what} has {bytes} bytes, and may have {longest}"));
    (bytes <= longest).then_some(()).ok_or_else(over)
}

pub(crate) fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> Checked {
    names.into_iter().try_for_each(|name| at_most(MAX_NAME_LENGTH, "a name", name.len()))
}

pub(crate) fn selector(selector: &str) -> Checked {
    at_most(MAX_SETTING_BYTES, "a selector", selector.len())
}

fn options(options: &Option<String>) -> Checked {
    at_most(MAX_SETTING_BYTES, "the JSON of the options", options.as_ref().map_or(0, String::len))
}

fn weight(texts: &[String]) -> usize {
    texts.iter().map(|text| text.len() + size_of::<String>()).sum()
}

fn paths(paths: &[String]) -> Checked {
    at_most(MAX_SETTING_BYTES, "a list of field paths", weight(paths))
}

pub(crate) fn kind(kind: &Kind) -> Checked {
    names([&kind.api_version, &kind.kind])
}

pub(crate) fn cluster(cluster: &Cluster) -> Checked {
    let secret = |at: &SecretKey| names([&at.namespace, &at.name, &at.key]);
    match cluster {
        Cluster::Local => Ok(()),
        Cluster::Named(name) => names([name]),
        Cluster::Kubeconfig(at) => secret(at),
        Cluster::Endpoint(endpoint) => {
            endpoint.ca.iter().chain([&endpoint.token]).try_for_each(secret)?;
            at_most(MAX_ENDPOINT_BYTES, "an endpoint", endpoint_bytes(endpoint))
        }
    }
}

fn endpoint_bytes(endpoint: &Endpoint) -> usize {
    endpoint.url.len() + endpoint.options.as_ref().map_or(0, String::len)
}

pub(crate) fn query(query: &Query) -> Checked {
    cluster(&query.cluster)?;
    kind(&query.kind)?;
    names(&query.namespace)?;
    query.wake_on.iter().chain([&query.fields]).try_for_each(|list| paths(list))?;
    options(&query.options)
}

pub(crate) fn batch(operations: &[Operation]) -> Checked {
    let over = || Error::Invalid(format!("a submit may have {MAX_OPERATIONS} operations at most"));
    (operations.len() <= MAX_OPERATIONS).then_some(()).ok_or_else(over)
}

fn body(change: &Change) -> &str {
    match change {
        Change::Create(body) | Change::Replace(body) => body,
        Change::MergePatch(body) | Change::StrategicPatch(body) | Change::JsonPatch(body) => body,
        Change::Apply(apply) => &apply.object,
        Change::Delete(_) => "",
    }
}

/// Returns about how many bytes the host has to hold until the operation is sent.
pub(crate) fn operation(operation: &Operation) -> Result<usize, Error> {
    let Operation { cluster: place, kind: of, namespace, name, subresource, field_manager, change, fields, .. } =
        operation;
    let (uid, version) = match change {
        Change::Delete(deletion) => (&deletion.uid, &deletion.resource_version),
        _ => (&None, &None),
    };
    let words = [namespace, name, subresource, field_manager, uid, version].into_iter().flatten();
    cluster(place)?;
    kind(of)?;
    names(words.clone())?;
    paths(fields)?;
    options(&operation.options)?;
    json("the body", body(change))?;
    let endpoint = if let Cluster::Endpoint(endpoint) = place { endpoint_bytes(endpoint) } else { 0 };
    Ok(endpoint + body(change).len() + weight(fields) + words.chain(&operation.options).map(String::len).sum::<usize>())
}

pub(crate) fn json(what: &str, text: &str) -> Checked {
    measure_json(text).map(drop).map_err(|cause| Error::Invalid(format!("{what} {cause}")))
}

/// The number of values in JSON that is safe to parse, or else the end of a sentence about it. Syntax is not checked.
pub fn measure_json(text: &str) -> Result<usize, String> {
    let bytes = text.as_bytes();
    if bytes.len() > MAX_JSON_BYTES {
        return Err(format!("has {} bytes, and may have {MAX_JSON_BYTES}", bytes.len()));
    }
    let mut at = 0;
    let mut is_quoted = false;
    let mut depth: usize = 0;
    let mut values = 1;
    while at < bytes.len() {
        match bytes[at] {
            b'"' => is_quoted = !is_quoted,
            b'\\' if is_quoted => at += 1,
            _ if is_quoted => {}
            b'[' | b'{' if depth == MAX_JSON_DEPTH => {
                return Err(format!("is nested deeper than {MAX_JSON_DEPTH} levels"));
            }
            b'[' | b'{' => {
                depth += 1;
                values += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        at += 1;
    }
    if values > MAX_VALUES { Err(format!("has more than {MAX_VALUES} values")) } else { Ok(values) }
}

pub(crate) fn cut(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.shrink_to_fit();
    }
    text
}

/// Keeps the log fields that together fit the limit of one text.
pub(crate) fn log_fields(fields: Vec<(String, String)>) -> Vec<(String, String)> {
    let mut used = 0;
    let fits = |(name, value): &(String, String)| {
        let before = used;
        used += name.len() + value.len();
        before < MAX_TEXT_BYTES
    };
    fields.into_iter().take(MAX_FIELDS).take_while(fits).map(|(name, value)| (cut(name), cut(value))).collect()
}

pub(crate) fn failure(failure: Failure) -> Failure {
    Failure { message: cut(failure.message), options: failure.options.map(cut), ..failure }
}

pub(crate) fn verdict(answer: Result<Verdict, String>) -> Result<Verdict, String> {
    match answer.map_err(cut)? {
        Verdict::Allow => Ok(Verdict::Allow),
        Verdict::Deny(reason) => Ok(Verdict::Deny(cut(reason))),
        Verdict::Change(object) => match measure_json(&object) {
            Ok(_) => Ok(Verdict::Change(object)),
            Err(cause) => Err(format!("its change {cause}")),
        },
    }
}

/// Lets other tasks run while the host works through a large batch, where no tick of the clock interrupts it.
#[derive(Default)]
pub struct Pauses(usize);

impl Pauses {
    pub async fn before(&mut self, operation: &Operation) {
        self.0 += body(&operation.change).len() + size_of::<Operation>();
        if self.0 > BYTES_BETWEEN_PAUSES {
            self.0 = 0;
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_measured_by_its_structure_and_not_by_what_its_strings_hold() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(measure_json(&nested(MAX_JSON_DEPTH)).is_ok());
        assert!(measure_json(&nested(MAX_JSON_DEPTH + 1)).unwrap_err().contains("nested"));
        assert_eq!(measure_json(&format!(r#"{{"a":"\"{},","b":[1,2]}}"#, "[".repeat(500))), Ok(5));
        // The quote after an escaped backslash does end the string.
        assert!(measure_json(&format!(r#"["\\",{}]"#, nested(MAX_JSON_DEPTH))).is_err());
    }
}

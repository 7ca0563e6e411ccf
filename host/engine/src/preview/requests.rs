//! What a preview says of the HTTP requests and the probes of two dry runs.

use serde_json::{Value, json};
use wasmfleet_sandbox::HttpRequest;

use super::compare::diff;
use crate::api::{Difference, DifferenceKind};
use crate::call::dry_run::DryRun;
use crate::util::mask::Mask;
use crate::util::text::shorten;

pub(super) fn differences(key: &str, active: &DryRun, candidate: &DryRun, mask: &dyn Fn() -> Mask) -> Vec<Difference> {
    let mask = std::cell::LazyCell::new(mask);
    let listed = |action, object, diff| Difference { key: key.into(), action, object, diff, fields: Vec::new() };
    let mut differences = Vec::new();
    // These are sent even in a preview, so one that only the candidate makes is an effect of its own.
    for probe in candidate.probed.lock().difference(&active.probed.lock()) {
        differences.push(listed(DifferenceKind::Change, format!("the probe of {probe}"), format!("+GET {probe}\n")));
    }
    for request in candidate.requests.fetched.lock().difference(&active.requests.fetched.lock()) {
        let request = shorten(&mask.text(request)).to_owned();
        differences.push(listed(DifferenceKind::Change, format!("the request {request}"), format!("+{request}\n")));
    }

    // A request that both would send is listed too, since nothing is known of what either would do after it.
    let [old, new] = [active, candidate].map(|run| run.requests.withheld.lock().clone());
    if let Some(request) = new.as_ref().or(old.as_ref()) {
        let deletes = new.as_ref().is_some_and(|request| request.method == "DELETE") && old != new;
        let action = if deletes { DifferenceKind::Delete } else { DifferenceKind::Change };
        let object = format!("the request {}", shorten(&mask.text(&request.to_string())));
        let text = if old == new {
            " Both revisions would send it.\n".to_owned()
        } else {
            diff(&mask, shown(old.as_ref()), shown(new.as_ref()))
        };
        differences.push(listed(action, object, text + " It was not sent, and the dry run ends there.\n"));
    }
    differences
}

fn shown(request: Option<&HttpRequest>) -> Value {
    let Some(request) = request else { return Value::Null };
    let headers: Vec<_> = request.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    let body = match request.body.text() {
        Some(text) => serde_json::from_str(text).unwrap_or_else(|_| json!(text)),
        None => json!(format!("{} bytes", request.body.0.len())),
    };
    json!({"request": request.to_string(), "headers": headers, "body": body})
}

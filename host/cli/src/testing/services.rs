//! Stands in for the HTTP services that a guest calls in a case.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::Error;
use wasmfleet_engine::harness::Stubs;
use wasmfleet_sandbox::{HttpBody, HttpRequest, HttpResponse};
use wildmatch::WildMatch;

use super::expectation::mismatch;
use crate::document::Document;

const USUAL_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// A method, and a URL in which `*` stands for any text.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Address {
    method: String,
    url: String,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    method: String,
    url: String,
    after: Option<Address>,
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: Value,
    error: Option<String>,
    #[serde(default)]
    idempotent: bool,
}

#[derive(Clone)]
pub struct Stub {
    address: Address,
    /// It answers only once such a request has succeeded.
    after: Option<Address>,
    answer: Result<HttpResponse, Error>,
    is_idempotent: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExpectedRequest {
    method: String,
    url: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<Value>,
    times: Option<usize>,
}

impl Address {
    fn new(method: &str, url: &str, place: &Document) -> Result<Self> {
        if method.is_empty() || !method.chars().all(|c| c.is_ascii_uppercase()) {
            return Err(place.at("method").error("it must be a method in capitals, such as GET"));
        }
        if !["https://", "http://", "*"].iter().any(|start| url.starts_with(start)) {
            return Err(place.at("url").error("it must be a whole URL, in which * stands for any text"));
        }
        Ok(Self { method: method.into(), url: url.into() })
    }

    fn fits(&self, request: &HttpRequest) -> bool {
        fits(&self.method, &self.url, request)
    }
}

/// A pattern with no query fits any.
fn fits(method: &str, pattern: &str, request: &HttpRequest) -> bool {
    let url = if pattern.contains('?') { &request.url } else { without_query(&request.url) };
    method == request.method && WildMatch::new(pattern).matches(url)
}

fn without_query(url: &str) -> &str {
    url.split('?').next().unwrap_or_default()
}

impl Stub {
    pub fn parse_all(list: &Document) -> Result<Vec<Self>> {
        list.items().iter().map(Self::parse).collect()
    }

    fn parse(place: &Document) -> Result<Self> {
        let Written { method, url, after, status, headers, body, error, idempotent } = place.decode()?;
        if error.is_some() && (status.is_some() || !headers.is_empty() || !body.is_null()) {
            return Err(place.error("a stub has either an error or an answer"));
        }
        let status = status.unwrap_or(200);
        if !(200..600).contains(&status) {
            return Err(place.at("status").error("it must be from 200 to 599"));
        }
        let mut headers: BTreeMap<_, _> =
            headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        let body = match body {
            Value::Null => String::new(),
            Value::String(text) => text,
            json => {
                headers.entry("content-type".into()).or_insert("application/json".into());
                json.to_string()
            }
        };
        let response = HttpResponse { status, headers: headers.into_iter().collect(), body: HttpBody(body.into()) };
        Ok(Self {
            address: Address::new(&method, &url, place)?,
            after: after.map(|after| Address::new(&after.method, &after.url, &place.at("after"))).transpose()?,
            answer: error.map_or(Ok(response), |cause| Err(Error::Unreachable(cause))),
            is_idempotent: idempotent,
        })
    }
}

impl ExpectedRequest {
    pub fn parse(place: Document) -> Result<(Self, Document)> {
        let expected: Self = place.decode()?;
        Address::new(&expected.method, &expected.url, &place)?;
        // A misspelt method is never sent either.
        if expected.times == Some(0) && !USUAL_METHODS.contains(&&*expected.method) {
            return Err(place
                .at("method")
                .error(format!("with `times: 0` it must be one of {}", USUAL_METHODS.join(", "))));
        }
        Ok((expected, place))
    }

    /// A diff, unless the request has the expected headers and body.
    fn mismatch(&self, request: &HttpRequest) -> Option<String> {
        let headers: BTreeMap<_, _> = self.headers.iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        let mut pattern = json!({"headers": headers});
        let mut found = json!({"headers": request.headers.iter().cloned().collect::<BTreeMap<_, _>>()});
        if let Some(body) = &self.body {
            let text = String::from_utf8_lossy(&request.body.0);
            let parsed = if body.is_string() { None } else { serde_json::from_str(&text).ok() };
            found["body"] = parsed.unwrap_or_else(|| json!(text));
            pattern["body"] = body.clone();
        }
        mismatch(&found, &pattern)
    }
}

/// Something that a request has made in a service, and no later one has deleted.
struct Made {
    /// The stub's method and URL, which unlike the request's are the same in every run.
    label: String,
    request: HttpRequest,
}

/// How many things the requests have left in the services, by the stub that took them.
#[derive(Clone, Default)]
pub struct Left(BTreeMap<String, usize>);

impl Left {
    /// What is wrong, if it has more than `expected`.
    pub fn excess(&self, expected: &Self) -> Option<String> {
        let expected = |label| expected.0.get(label).copied().unwrap_or(0);
        let (label, count) = self.0.iter().find(|(label, count)| **count > expected(*label))?;
        let hint = if label.starts_with("POST ") {
            ". Look for it first, or send an Idempotency-Key. If repeating it is harmless, give its stub `idempotent: true`"
        } else {
            ""
        };
        Some(format!("what {label} makes is left in the service {count} times, and not {}{hint}", expected(label)))
    }
}

#[derive(Default)]
struct State {
    /// Each stub, with the time on `clock` since when it answers.
    stubs: Vec<(Stub, Option<usize>)>,
    clock: usize,
    requests: Vec<HttpRequest>,
    unanswered: BTreeSet<String>,
    made: Vec<Made>,
}

/// The services of one run.
#[derive(Clone, Default)]
pub struct Services(Arc<Mutex<State>>);

impl Services {
    pub fn add(&self, stubs: &[Stub]) {
        let mut state = self.0.lock();
        state.clock += 1;
        let now = state.clock;
        state.stubs.extend(stubs.iter().map(|stub| (stub.clone(), stub.after.is_none().then_some(now))));
    }

    pub fn stubs(&self) -> Stubs {
        let state = self.0.clone();
        Arc::new(move |request| state.lock().answer(request))
    }

    pub fn left(&self) -> Left {
        let mut left = Left::default();
        for made in &self.0.lock().made {
            *left.0.entry(made.label.clone()).or_default() += 1;
        }
        left
    }

    /// The requests that no stub answered, and the expectations that are not met.
    pub fn faults(&self, expected: &[(ExpectedRequest, Document)]) -> Vec<String> {
        let state = self.0.lock();
        let mut faults: Vec<_> = state.unanswered.iter().map(|request| no_stub(request)).collect();
        for (wanted, place) in expected {
            let sent = state.requests.iter().filter(|request| fits(&wanted.method, &wanted.url, request));
            let diffs: Vec<_> = sent.map(|request| wanted.mismatch(request)).collect();
            let count = diffs.iter().filter(|diff| diff.is_none()).count();
            if wanted.times.map_or(count > 0, |times| count == times) {
                continue;
            }
            faults.push(match diffs.into_iter().flatten().min_by_key(String::len) {
                _ if count > 0 => format!("{place}: it was sent {count} times"),
                Some(diff) => format!("{place}: the request differs (- expected, + found)\n{diff}"),
                None => format!("{place}: no such request was sent"),
            });
        }
        faults
    }
}

fn no_stub(request: &str) -> String {
    format!("no stub answers {request}; add one under `http` in the case")
}

impl State {
    /// Of the stubs that fit, the one that began to answer last is used, and among equals the first.
    fn answer(&mut self, request: &HttpRequest) -> Result<HttpResponse, Error> {
        self.requests.push(request.clone());
        let fitting = self.stubs.iter().filter(|(stub, since)| since.is_some() && stub.address.fits(request));
        let Some((stub, _)) = fitting.rev().max_by_key(|(_, since)| *since).cloned() else {
            self.unanswered.insert(request.to_string());
            return Err(Error::Other(no_stub(&request.to_string())));
        };
        if stub.answer.as_ref().is_ok_and(|response| response.status < 300) {
            self.clock += 1;
            for (later, since) in &mut self.stubs {
                if later.after.as_ref().is_some_and(|after| after.fits(request)) {
                    *since = Some(self.clock);
                }
            }
            self.take_effect(&stub, request);
        }
        stub.answer
    }

    /// A PUT makes the thing at its URL, a POST makes one more below its URL, and a DELETE removes either.
    fn take_effect(&mut self, stub: &Stub, request: &HttpRequest) {
        let url = without_query(&request.url);
        let is_below =
            |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{}/", outer.trim_end_matches('/')));
        let key = request.header("idempotency-key");
        let is_repeat = |Made { request: earlier, .. }: &Made| {
            let is_same_thing = request.method == "PUT" || (key.is_some() && earlier.header("idempotency-key") == key);
            without_query(&earlier.url) == url && earlier.method == request.method && is_same_thing
        };
        match request.method.as_str() {
            "PUT" | "POST" if !stub.is_idempotent && !self.made.iter().any(is_repeat) => {
                let label = format!("{} {}", stub.address.method, stub.address.url);
                self.made.push(Made { label, request: request.clone() });
            }
            "DELETE" => {
                self.made.retain(|made| !is_below(without_query(&made.request.url), url));
                let made_it =
                    |made: &Made| made.request.method == "POST" && is_below(url, without_query(&made.request.url));
                if let Some(position) = self.made.iter().rposition(made_it) {
                    self.made.remove(position);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn list(yaml: &str) -> Document {
        Document::parse_all(Path::new("c.yaml"), &format!("http: {yaml}")).unwrap().remove(0).at("http")
    }

    fn services(yaml: &str) -> Services {
        let services = Services::default();
        services.add(&Stub::parse_all(&list(yaml)).unwrap());
        services
    }

    fn send(services: &Services, method: &str, path: &str, headers: &[(&str, &str)]) -> Option<u16> {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let url = format!("https://a.test{path}");
        let request = HttpRequest { method: method.into(), url, headers, body: HttpBody(r#"{"a":1,"b":2}"#.into()) };
        services.stubs()(&request).ok().map(|response| response.status)
    }

    #[test]
    fn the_stub_that_began_last_answers() {
        let services = services(
            "[{method: GET, url: '*/x', status: 404}, {method: GET, url: '*', status: 400},
              {method: GET, url: '*', status: 200, after: {method: PUT, url: '*'}},
              {method: GET, url: '*', status: 410, after: {method: DELETE, url: '*'}},
              {method: PUT, url: '*', status: 201}, {method: DELETE, url: '*', status: 204}]",
        );
        let methods = ["GET", "PUT", "GET", "DELETE", "GET", "PUT", "GET"];
        assert_eq!(
            methods.map(|method| send(&services, method, "/x?y", &[]).unwrap()),
            [404, 201, 200, 204, 410, 201, 200]
        );
        services.add(&Stub::parse_all(&list("[{method: GET, url: '*', status: 503}]")).unwrap());
        assert_eq!([send(&services, "GET", "/x", &[]), send(&services, "POST", "/x", &[])], [Some(503), None]);
        assert_eq!(services.faults(&[]), [no_stub("POST https://a.test/x")]);
    }

    #[test]
    fn a_repeated_post_leaves_more_unless_it_has_a_key_or_is_deleted() {
        type Headers<'a> = &'a [(&'a str, &'a str)];
        let left = |requests: &[(&str, &str, Headers)]| {
            let services = services("[{method: POST, url: '*'}, {method: PUT, url: '*'}, {method: DELETE, url: '*'}]");
            for (method, path, headers) in requests {
                send(&services, method, path, headers);
            }
            services.left().0.into_values().sum::<usize>()
        };
        let (post, put) = (("POST", "/all", &[][..]), ("PUT", "/one", &[][..]));
        let keyed = ("POST", "/all", &[("idempotency-key", "a")][..]);
        assert_eq!([left(&[post, post]), left(&[keyed, keyed]), left(&[put, put])], [2, 1, 1]);
        assert_eq!([left(&[post, post, ("DELETE", "/all/1", &[])]), left(&[put, ("DELETE", "/one", &[])])], [1, 0]);
        assert_eq!(left(&[put, ("DELETE", "/on", &[])]), 1);
    }

    #[test]
    fn an_unmet_expectation_says_how_the_requests_differ() {
        let services = services("[{method: PUT, url: '*'}]");
        send(&services, "PUT", "/x", &[("x-a", "b")]);
        for (yaml, fault) in [
            ("{method: PUT, url: '*/x', headers: {X-A: b}, body: {a: 1}, times: 1}", None),
            ("{method: GET, url: '*', times: 0}", None),
            ("{method: PUT, url: '*', times: 0}", Some("sent 1 times")),
            ("{method: PUT, url: '*', body: {a: 2}}", Some("the request differs")),
            ("{method: PUT, url: '*/y'}", Some("no such request")),
        ] {
            let faults = services.faults(&[ExpectedRequest::parse(list(yaml)).unwrap()]);
            assert_eq!(faults.len(), fault.iter().len(), "{yaml}: {faults:?}");
            assert!(faults.concat().contains(fault.unwrap_or_default()), "{yaml}: {faults:?}");
        }
    }
}

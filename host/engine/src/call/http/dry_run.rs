//! The HTTP requests of dry runs. Those on one snapshot share each answer, and none with effects is sent.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use wasmfleet_clusters::{ObjectKey, Result};
use wasmfleet_sandbox::{HttpBody, HttpRequest, HttpResponse, Withheld};

use crate::api::HttpRule;
use crate::call::dry_run::{Collection, ObjectId, first_answer};
use crate::util::mask::Mask;

type Answer = Result<HttpResponse>;
type RequestId = [u8; 32];
/// A request, and how often the call has sent it before.
type Turn = (RequestId, usize);

/// What a dry run does with a request whose answer is not known.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Sending {
    /// It sends GET and HEAD, and ends at any other.
    #[default]
    Reads,
    /// As `Reads`, but it takes a DELETE to succeed, so that it finds every deletion.
    Forecast,
    /// It ends at any request.
    Nothing,
}

/// The answers to each request in the order that they came, since a guest may ask until something has changed.
#[derive(Clone, Default)]
pub(crate) struct Exchanges(HashMap<Turn, Answer>);

/// What the dry runs on one snapshot share.
#[derive(Default)]
pub(crate) struct SharedExchanges {
    sending: Sending,
    known: Mutex<HashMap<Turn, Answer>>,
    /// The body that a known answer is for. The real one may hold the time or a random value, so the revision that sent
    /// it runs first, and shows what it is on this snapshot.
    bodies: Mutex<HashMap<Turn, HttpBody>>,
    pub mask: Mutex<Mask>,
}

/// The requests of one dry run.
#[derive(Default)]
pub(crate) struct Requests {
    counts: Mutex<HashMap<RequestId, usize>>,
    /// The method and URL of each GET and HEAD.
    pub fetched: Mutex<BTreeSet<String>>,
    /// The request at which it ended.
    pub withheld: Mutex<Option<HttpRequest>>,
}

/// A read is told apart by all that could change its answer. Any other request goes by its address and its
/// credentials, since the rest may hold the time or a random value.
fn id(request: &HttpRequest, rule: &HttpRule) -> RequestId {
    let mut digest = Sha256::new_with_prefix(request.to_string());
    digest.update(format!("{:?}", (&rule.headers, &rule.ca, &rule.ca_secret_key_ref)));
    if !request.has_effects() {
        digest.update(format!("{:?}", request.headers));
        digest.update(&request.body.0);
    }
    digest.finalize().into()
}

/// A probation counts a DELETE as the deletion of an object that its URL names. A query or a body may say
/// which too, but may hold a credential, and the name is shown in the Module's status.
pub(crate) fn deleted_by(request: &HttpRequest) -> Option<ObjectId> {
    if request.method != "DELETE" {
        return None;
    }
    let (address, query) = request.url.split_once('?').unwrap_or((&request.url, ""));
    let group = format!("{query} {:x}", Sha256::digest(&request.body.0));
    let collection = Collection { cluster: String::new(), group, kind: "URL".into() };
    Some((collection, ObjectKey::new(None, address)))
}

impl Exchanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note(&mut self, request: &HttpRequest, rule: &HttpRule, answer: &Answer) {
        let id = id(request, rule);
        let earlier = self.0.keys().filter(|(known, _)| *known == id).count();
        self.0.insert((id, earlier), answer.clone());
    }
}

impl SharedExchanges {
    pub fn new(sending: Sending, known: Exchanges) -> Self {
        Self { sending, known: Mutex::new(known.0), ..Self::default() }
    }
}

impl Requests {
    /// `exchange` runs only for a GET or a HEAD that no run on the snapshot has sent. None must not be sent at all.
    pub async fn send(
        &self,
        shared: &SharedExchanges,
        request: &HttpRequest,
        rule: &HttpRule,
        exchange: Option<impl Future<Output = Answer>>,
    ) -> Result<Answer, Withheld> {
        let id = id(request, rule);
        let earlier = *self.counts.lock().entry(id).and_modify(|count| *count += 1).or_default();
        shared.mask.lock().learn_request(request);
        if let Some(exchange) = exchange.filter(|_| !request.has_effects() && shared.sending != Sending::Nothing) {
            self.fetched.lock().insert(request.to_string());
            let answer = first_answer(&shared.known, (id, earlier), exchange).await;
            if let Ok(response) = &answer {
                shared.mask.lock().learn_response(response);
            }
            return Ok(answer);
        }
        if let Some(known) = shared.known.lock().get(&(id, earlier))
            && *shared.bodies.lock().entry((id, earlier)).or_insert_with(|| request.body.clone()) == request.body
        {
            return Ok(known.clone());
        }
        if shared.sending == Sending::Forecast && request.method == "DELETE" {
            return Ok(Ok(HttpResponse { status: 204, headers: Vec::new(), body: HttpBody::default() }));
        }
        *self.withheld.lock() = Some(request.clone());
        let address = request.url.split('?').next().unwrap_or_default();
        Err(Withheld(format!("{} {address}", request.method)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU16, Ordering};

    use super::*;

    fn request(method: &str) -> HttpRequest {
        HttpRequest { method: method.into(), url: "https://a.test/".into(), headers: vec![], body: HttpBody::default() }
    }

    /// The status of each answer, where the service counts up from 200. None stands for a withheld request.
    async fn run(shared: &SharedExchanges, service: &AtomicU16, methods: &[&str]) -> Vec<Option<u16>> {
        let requests = Requests::default();
        let mut statuses = Vec::new();
        for method in methods {
            let exchange = async {
                Ok(HttpResponse {
                    status: service.fetch_add(1, Ordering::Relaxed),
                    headers: vec![],
                    body: HttpBody::default(),
                })
            };
            let answer = requests.send(shared, &request(method), &HttpRule::default(), Some(exchange)).await;
            statuses.push(answer.ok().map(|answer| answer.unwrap().status));
        }
        statuses
    }

    #[tokio::test]
    async fn two_runs_share_each_answer_in_turn_and_send_nothing_with_effects() {
        let (shared, service) = (SharedExchanges::default(), AtomicU16::new(200));
        for _ in 0..2 {
            let statuses = run(&shared, &service, &["GET", "GET", "HEAD", "PUT", "DELETE", "OPTIONS"]).await;
            assert_eq!(statuses, [Some(200), Some(201), Some(202), None, None, None]);
        }
        assert_eq!(service.into_inner(), 203);
    }

    #[tokio::test]
    async fn the_answer_to_one_body_is_not_given_to_another() {
        let (rule, mut known) = (HttpRule::default(), Exchanges::default());
        let with = |method, body: &str| HttpRequest { body: HttpBody(body.into()), ..request(method) };
        known.note(
            &with("POST", "real"),
            &rule,
            &Ok(HttpResponse { status: 200, headers: vec![], body: HttpBody::default() }),
        );
        let shared = SharedExchanges::new(Sending::Forecast, known);
        for (body, is_answered) in [("new", true), ("old", false), ("new", true)] {
            let unsent = Some(std::future::pending());
            assert_eq!(
                Requests::default().send(&shared, &with("POST", body), &rule, unsent).await.is_ok(),
                is_answered
            );
        }
        assert!(deleted_by(&with("DELETE", "a")) != deleted_by(&with("DELETE", "b")));
    }

    #[tokio::test]
    async fn a_standby_sends_nothing() {
        let shared = SharedExchanges::new(Sending::Nothing, Exchanges::default());
        assert_eq!(run(&shared, &AtomicU16::new(200), &["GET"]).await, [None]);
    }

    #[tokio::test]
    async fn a_forecast_gets_past_what_the_real_reconcile_has_sent_and_past_a_delete() {
        let mut known = Exchanges::default();
        let created = HttpResponse { status: 201, headers: vec![], body: HttpBody::default() };
        known.note(
            &HttpRequest { body: HttpBody("random".into()), ..request("POST") },
            &HttpRule::default(),
            &Ok(created),
        );
        let (shared, service) = (SharedExchanges::new(Sending::Forecast, known), AtomicU16::new(500));
        assert_eq!(run(&shared, &service, &["POST", "DELETE", "POST"]).await, [Some(201), Some(204), None]);
        assert_eq!(service.into_inner(), 500);
    }
}

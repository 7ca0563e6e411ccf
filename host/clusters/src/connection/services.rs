//! Requests to HTTP services that are no clusters. They pass the egress rules, and no redirect is followed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;

use super::egress::Refused;
use super::endpoint::{self, origin};
use super::transport::{Client, Purpose};
use super::{USER_AGENT, bad, tls, transport};
use crate::{Error, Result, Settings, with_causes};

const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// A rule with a wildcard lets a guest name any number of origins.
const MAX_CLIENTS: usize = 256;

/// An origin, and the CA that is trusted for it.
type Trust = (String, Option<Vec<u8>>);

#[derive(Clone)]
struct Route {
    client: Client,
    has_proxy: bool,
}

pub struct ServiceRequest {
    pub request: Request<Bytes>,
    /// PEM. None means the system's roots.
    pub ca: Option<Vec<u8>>,
    /// For the whole exchange.
    pub timeout: Duration,
    /// Whether only the leader may send it.
    pub is_fenced: bool,
}

pub struct Services {
    settings: Arc<Settings>,
    routes: Mutex<HashMap<Trust, Route>>,
}

impl Services {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, routes: Mutex::default() }
    }

    /// Any status is an answer.
    pub async fn send(&self, request: ServiceRequest) -> Result<Response<Bytes>> {
        let ServiceRequest { request, ca, timeout, is_fenced } = request;
        let silent = Error::Unreachable(format!("{} did not answer within {timeout:?}", origin(request.uri())));
        let exchange = async { tokio::time::timeout(timeout, self.exchange(request, ca)).await.unwrap_or(Err(silent)) };
        if !is_fenced {
            return exchange.await;
        }
        self.settings.fence.admit()?;
        self.settings.fence.within_term(exchange).await
    }

    async fn exchange(&self, mut request: Request<Bytes>, ca: Option<Vec<u8>>) -> Result<Response<Bytes>> {
        let url = request.uri().clone();
        let Route { client, has_proxy } = self.route(&url, ca)?;
        if has_proxy {
            self.settings.egress.check_behind_proxy(&url).await.map_err(|error| failure(&url, &*error))?;
        }
        request.headers_mut().entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        let response = client.send(request).await.map_err(|error| failure(&url, &*error))?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|error| failure(&url, &*error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    fn route(&self, url: &Uri, ca: Option<Vec<u8>>) -> Result<Route> {
        let trust = (origin(url), ca);
        if let Some(route) = self.routes.lock().get(&trust) {
            return Ok(route.clone());
        }
        let mut config = endpoint::config(endpoint::server_url(&trust.0)?, None)?;
        // The environment's proxy is the one for HTTPS.
        if url.scheme_str() == Some("http") {
            config.proxy_url = None;
        }
        config.root_cert = trust.1.as_deref().map(tls::authorities).transpose()?;
        let client = transport::client(&config, None, HeaderMap::new(), &self.settings.egress, Purpose::Service)
            .map_err(|error| bad(format!("cannot make a client for {}: {}", trust.0, with_causes(&*error))))?;
        let route = Route { client, has_proxy: config.proxy_url.is_some() };
        let mut routes = self.routes.lock();
        if routes.len() >= MAX_CLIENTS {
            routes.clear();
        }
        routes.insert(trust, route.clone());
        Ok(route)
    }
}

fn failure(url: &Uri, error: &(dyn std::error::Error + 'static)) -> Error {
    let origin = origin(url);
    let causes = || std::iter::successors(Some(error), |cause| cause.source());
    if let Some(refused) = causes().find_map(|cause| cause.downcast_ref::<Refused>()) {
        return Error::Denied(format!("cannot reach {origin}: {refused}"));
    }
    if error.is::<LengthLimitError>() {
        return Error::Invalid(format!("the answer of {origin} has more than {} MiB", MAX_RESPONSE_BYTES >> 20));
    }
    Error::Unreachable(format!("cannot reach {origin}: {}", with_causes(causes().last().unwrap_or(error))))
}

/// Fails unless the text holds a certificate that can be trusted as a CA.
pub fn check_ca(pem: &str) -> Result<()> {
    tls::authorities(pem.as_bytes()).map(drop)
}

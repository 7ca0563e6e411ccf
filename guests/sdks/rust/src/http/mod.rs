//! Requests to HTTP services. The host sends those that the Module's `spec.http` allows, and adds their credentials.
//!
//! ```no_run
//! use wasmfleet_sdk::{Result, http};
//!
//! fn publish(name: &str, target: &str) -> Result<()> {
//!     let url = format!("https://dns.example.com/v1/records/{name}");
//!     http::Request::put(url).json(&[target])?.send()?.error_for_status()?;
//!     Ok(())
//! }
//! ```

mod wasi;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Context, Error, Result};

const QUOTED_BYTES: usize = 200;

/// Requests that a module needs to send. `wasmfleet deploy` shows it to the user, and copies it into the Module.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Rule {
    urls: Vec<String>,
    methods: Vec<String>,
}

impl Rule {
    /// These methods, to the URLs that begin with one of these, such as `https://dns.example.com/v1/`.
    pub fn new(methods: &[&str], urls: &[&str]) -> Self {
        let owned = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
        Self { urls: owned(urls), methods: owned(methods) }
    }
}

/// A request that is yet to be sent.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Request {
    method: String,
    url: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    timeout: Option<Duration>,
}

impl Request {
    /// With any method. Text that goes into the URL must be percent-encoded.
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self { method: method.into(), url: url.into(), headers: Vec::new(), body: Vec::new(), timeout: None }
    }

    /// A GET.
    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    /// A POST.
    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    /// A PUT.
    pub fn put(url: impl Into<String>) -> Self {
        Self::new("PUT", url)
    }

    /// A DELETE.
    pub fn delete(url: impl Into<String>) -> Self {
        Self::new("DELETE", url)
    }

    /// Sets a header, in place of any earlier one of that name.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body to this as JSON, and `Content-Type` unless that is set.
    pub fn json(mut self, value: &impl Serialize) -> Result<Self> {
        if header(&self.headers, "content-type").is_none() {
            self = self.header("content-type", "application/json");
        }
        Ok(self.body(serde_json::to_vec(value)?))
    }

    /// Gives up after this long, if that is sooner than the host would.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Waits for the whole answer. Any status is an answer, and no redirect is followed.
    pub fn send(self) -> Result<Response> {
        // A query may hold a credential.
        let request = format!("{} {}", self.method, self.url.split('?').next().unwrap_or_default());
        let (status, headers, body) = wasi::send(&self).context(&request)?;
        Ok(Response { status, headers, body, request })
    }
}

/// A service's answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    /// Such as 200.
    pub status: u16,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
    /// All of it.
    pub body: Vec<u8>,
    request: String,
}

impl Response {
    /// The first header of this name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.headers, name)
    }

    /// The body, in which bytes that are no UTF-8 are replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// Reads the body as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).context(format!("the answer to {}", self.request))
    }

    /// Fails with the status and the start of the body, unless the status is from 200 to 299.
    pub fn error_for_status(self) -> Result<Self> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(QUOTED_BYTES)]);
        Err(Error::new(format!("{}: HTTP {} {start}", self.request, self.status).trim_end()))
    }
}

fn header<'a>(headers: &'a [(String, String)], wanted: &str) -> Option<&'a str> {
    headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
}

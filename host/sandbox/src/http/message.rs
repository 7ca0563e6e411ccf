//! A whole HTTP request or response, as the host sees and records it.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// The names are in lower case.
pub type Headers = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpRequest {
    pub method: String,
    pub url: String,
    pub headers: Headers,
    pub body: HttpBody,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: Headers,
    pub body: HttpBody,
}

/// It is stored as text wherever it is text, so that it can be read and masked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "StoredBody", try_from = "StoredBody")]
pub struct HttpBody(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredBody {
    Text(String),
    Binary { base64: String },
}

impl From<HttpBody> for StoredBody {
    fn from(body: HttpBody) -> Self {
        match String::from_utf8(body.0) {
            Ok(text) => Self::Text(text),
            Err(binary) => Self::Binary { base64: STANDARD.encode(binary.as_bytes()) },
        }
    }
}

impl TryFrom<StoredBody> for HttpBody {
    type Error = base64::DecodeError;

    fn try_from(body: StoredBody) -> Result<Self, Self::Error> {
        match body {
            StoredBody::Text(text) => Ok(Self(text.into())),
            StoredBody::Binary { base64 } => STANDARD.decode(base64).map(Self),
        }
    }
}

impl HttpBody {
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }
}

impl HttpRequest {
    /// Whether it may change something.
    pub fn has_effects(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD")
    }

    pub fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }
}

impl fmt::Display for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.url)
    }
}

pub fn headers_of(map: &http::HeaderMap) -> Headers {
    map.iter().map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_stored_as_text_if_it_can_be_and_comes_back_the_same() {
        for (bytes, is_text) in [(&b"caf\xc3\xa9"[..], true), (b"\xff\x00", false), (b"", true)] {
            let stored = StoredBody::from(HttpBody(bytes.into()));
            assert_eq!(matches!(stored, StoredBody::Text(_)), is_text);
            assert_eq!(HttpBody::try_from(stored).unwrap().0, bytes);
        }
    }
}

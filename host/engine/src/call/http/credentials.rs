//! The headers that the host adds to a request, and their removal from an answer that repeats them.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bstr::ByteSlice;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use wasmfleet_clusters::{Error, Result};
use wasmfleet_sandbox::HttpResponse;

use crate::api::SecretHeader;

const REDACTED: &str = "redacted";
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// It has no `Debug` on purpose.
#[derive(Default)]
pub(super) struct Credentials {
    headers: HeaderMap,
    /// The ways in which a server may write the values, the longest first.
    spellings: Vec<String>,
}

impl Credentials {
    /// A line break after the value is dropped, since `echo` and editors leave one.
    pub fn add(&mut self, header: &SecretHeader, value: &[u8]) -> Result<()> {
        let unusable = |cause| Error::BadConnection(format!("cannot use {}: {cause}", header.secret_key_ref));
        let secret = str::from_utf8(value).map_err(|_| unusable("it is not text"))?.trim();
        if secret.is_empty() {
            return Err(unusable("it is empty"));
        }
        let whole = format!("{}{secret}", header.prefix);
        let mut value =
            HeaderValue::try_from(&whole).map_err(|_| unusable("it has a line break or a control character"))?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(&header.name).map_err(|_| unusable("its header has no name"))?, value);

        // The Secret may hold the scheme too, and a server may quote only what follows it.
        for text in [secret].into_iter().chain(secret.rsplit_once(' ').map(|(_, token)| token)) {
            let quoted = serde_json::Value::from(text).to_string();
            let json = &quoted[1..quoted.len() - 1];
            let in_url = utf8_percent_encode(text, RESERVED_IN_URLS).to_string();
            self.spellings.extend([text.into(), json.into(), json.replace('/', "\\/"), in_url, STANDARD.encode(text)]);
        }
        self.spellings.push(STANDARD.encode(&whole));
        self.spellings.sort_by(|one, other| other.len().cmp(&one.len()).then(one.cmp(other)));
        self.spellings.dedup();
        Ok(())
    }

    /// They replace the guest's own headers of those names.
    pub fn apply(&self, headers: &mut HeaderMap) {
        if !self.headers.is_empty() {
            // A value could not be found in an answer that is compressed or comes in pieces.
            headers.remove(header::ACCEPT_ENCODING);
            headers.remove(header::RANGE);
            headers.remove(header::TE);
            headers.extend(self.headers.clone());
        }
    }

    pub fn redact(&self, response: &mut HttpResponse) {
        let length = response.body.0.len().to_string();
        for spelling in &self.spellings {
            if response.body.0.contains_str(spelling) {
                response.body.0 = response.body.0.replace(spelling, REDACTED);
            }
        }
        for (name, value) in &mut response.headers {
            if name == "content-length" && *value == length {
                *value = response.body.0.len().to_string();
                continue;
            }
            for spelling in &self.spellings {
                *value = str::replace(value, spelling, REDACTED);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use wasmfleet_sandbox::HttpBody;

    use super::*;

    fn credentials(value: &[u8]) -> Result<Credentials> {
        let header = "{name: Authorization, prefix: 'Bearer ', secretKeyRef: {namespace: a, name: b, key: c}}";
        let mut credentials = Credentials::default();
        credentials.add(&serde_saphyr::from_str(header).unwrap(), value).map(|()| credentials)
    }

    #[test]
    fn a_credential_replaces_the_guests_header_and_keeps_the_answer_readable() {
        let mut headers = HeaderMap::new();
        headers.append(header::AUTHORIZATION, "one".try_into().unwrap());
        headers.append(header::AUTHORIZATION, "two".try_into().unwrap());
        headers.append(header::ACCEPT_ENCODING, "gzip".try_into().unwrap());
        credentials(b"hunter2\n").unwrap().apply(&mut headers);
        assert_eq!(wasmfleet_sandbox::headers_of(&headers), [("authorization".into(), "Bearer hunter2".into())]);
    }

    #[test]
    fn an_answer_loses_the_credential_however_it_is_spelt() {
        let body = br#"a/b+"c a\/b+\"c a%2Fb%2B%22c YS9iKyJj "#.iter().chain(b"\xff").copied().collect::<Vec<_>>();
        let headers = [("location", "/?t=a%2Fb%2B%22c".into()), ("content-length", body.len().to_string())];
        let headers = headers.map(|(name, value)| (name.to_owned(), value)).into();
        let mut response = HttpResponse { status: 302, headers, body: HttpBody(body) };
        credentials(br#"a/b+"c"#).unwrap().redact(&mut response);
        assert_eq!(response.body.0, b"redacted redacted redacted redacted \xff");
        assert_eq!([&response.headers[0].1, &response.headers[1].1], ["/?t=redacted", "37"]);
    }

    #[test]
    fn a_value_that_cannot_be_a_header_is_refused_and_not_quoted() {
        for (value, cause) in
            [(&b" \n"[..], "empty"), (b"hunter2\nHost: a", "line break"), (b"hunter2\xff", "not text")]
        {
            let error = credentials(value).err().unwrap().to_string();
            assert!(error.contains(cause) && error.contains("a/b") && !error.contains("hunter2"), "{error}");
        }
    }
}

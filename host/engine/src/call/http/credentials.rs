//! The headers that the host adds to a request, and their removal from an answer that repeats them.

use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use regex::bytes::{Regex, RegexBuilder};
use wasmfleet_clusters::{Error, Result};
use wasmfleet_sandbox::HttpResponse;

use crate::api::SecretHeader;

const REDACTED: &[u8] = b"redacted";
/// A shorter value would turn up in ordinary answers, and taking it out would spoil them.
const MIN_BYTES: usize = 8;
/// This is enough for the longest header that servers take.
const MAX_PATTERN_BYTES: usize = 64 << 20;

/// It has no `Debug` on purpose.
#[derive(Default)]
pub(super) struct Credentials {
    headers: HeaderMap,
    /// The ways in which a server may write each value.
    patterns: Vec<Regex>,
}

impl Credentials {
    /// A line break after the value is dropped, since `echo` and editors leave one.
    pub fn add(&mut self, header: &SecretHeader, value: &[u8]) -> Result<()> {
        let unusable = |cause| Error::BadConnection(format!("cannot use {}: {cause}", header.secret_key_ref));
        let secret = str::from_utf8(value).map_err(|_| unusable("it is not text"))?.trim();
        if secret.is_empty() {
            return Err(unusable("it is empty"));
        }
        if secret.len() < MIN_BYTES {
            return Err(unusable("it has fewer than 8 bytes. If it is no credential, have the guest set that header"));
        }
        let whole = format!("{}{secret}", header.prefix);
        let mut value =
            HeaderValue::try_from(&whole).map_err(|_| unusable("it has a line break or a control character"))?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(&header.name).map_err(|_| unusable("its header has no name"))?, value);

        // The Secret may hold the scheme too, and a server may quote only what follows it.
        let token = secret.split_once(' ').map(|(_, token)| token).filter(|token| token.len() >= MIN_BYTES);
        let mut spellings = vec![STANDARD.encode(&whole)];
        for text in [secret].into_iter().chain(token) {
            spellings.extend([text.into(), STANDARD.encode(text)]);
        }
        let patterns: Vec<_> = spellings.iter().map(|text| however_escaped(text)).collect();
        let pattern = RegexBuilder::new(&patterns.join("|")).size_limit(MAX_PATTERN_BYTES).build();
        self.patterns.push(pattern.map_err(|_| unusable("it is too long"))?);
        Ok(())
    }

    /// They replace the guest's own headers of those names.
    pub fn apply(&self, headers: &mut HeaderMap) {
        if !self.headers.is_empty() {
            // A value could not be found in an answer that is compressed or comes in pieces.
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            headers.remove(header::RANGE);
            headers.remove(header::TE);
            headers.extend(self.headers.clone());
        }
    }

    /// Fails for an answer that cannot be searched.
    pub fn redact(&self, response: &mut HttpResponse) -> Result<()> {
        let is_encoded = |(name, value): &(String, String)| name == "content-encoding" && value != "identity";
        if !self.patterns.is_empty() && !response.body.0.is_empty() && response.headers.iter().any(is_encoded) {
            let cause =
                "the service has compressed its answer unasked, so the host cannot take the credential out of it";
            return Err(Error::Invalid(cause.into()));
        }
        let length = response.body.0.len().to_string();
        for pattern in &self.patterns {
            if let Cow::Owned(body) = pattern.replace_all(&response.body.0, REDACTED) {
                response.body.0 = body;
            }
            for (_, value) in &mut response.headers {
                *value = String::from_utf8_lossy(&pattern.replace_all(value.as_bytes(), REDACTED)).into();
            }
        }
        for (_, value) in
            response.headers.iter_mut().filter(|(name, value)| name == "content-length" && *value == length)
        {
            *value = response.body.0.len().to_string();
        }
        Ok(())
    }
}

/// A pattern for the text, where any character but a letter or a digit may be escaped as in JSON, a URL or HTML.
fn however_escaped(text: &str) -> String {
    let pattern = |character: char| {
        let plain = character.to_string();
        if character.is_ascii_alphanumeric() {
            return plain;
        }
        let in_json: String = plain.encode_utf16().map(|unit| format!(r"\\u{unit:04x}")).collect();
        let in_url: String = plain.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (code, plain) = (u32::from(character), regex::escape(&plain));
        let in_html = format!("&(?:#0*{code}|#x0*{code:x}|amp|lt|gt|quot|apos);");
        format!(r"(?:(?i-u:{in_json}|{in_url}|{in_html})|\\?{plain})")
    };
    text.chars().map(pattern).collect()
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
        credentials(b"hunter22\n").unwrap().apply(&mut headers);
        let expected = [("authorization", "Bearer hunter22"), ("accept-encoding", "identity")];
        assert_eq!(wasmfleet_sandbox::headers_of(&headers), expected.map(|(name, value)| (name.into(), value.into())));
    }

    fn redacted(secret: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<HttpResponse> {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let mut response = HttpResponse { status: 200, headers, body: HttpBody(body.into()) };
        credentials(secret.as_bytes())?.redact(&mut response).map(|()| response)
    }

    #[test]
    fn an_answer_loses_the_credential_however_it_is_spelt() {
        let secret = r#"a/b+"c&d="#;
        for spelling in [
            secret,
            r#"a\/b+\"c&d="#,
            r"a/b\u002B\u0022c\u0026d\u003d",
            "a%2Fb%2B%22c%26d%3D",
            "a%2fb%2b%22c%26d%3d",
            "a&#x2F;b&#43;&quot;c&amp;d=",
            &STANDARD.encode(secret),
            &STANDARD.encode(format!("Bearer {secret}")).replace('=', "%3D"),
        ] {
            let body = [spelling.as_bytes(), b" \xff"].concat();
            let headers = [("location", &*format!("/?t={spelling}")), ("content-length", &body.len().to_string())];
            let response = redacted(secret, &headers, &body).unwrap();
            assert_eq!(response.body.0, b"redacted \xff", "{spelling}");
            assert_eq!([&response.headers[0].1, &response.headers[1].1], ["/?t=redacted", "10"]);
        }
    }

    #[test]
    fn a_token_goes_without_its_scheme_too_and_a_short_word_stays() {
        assert_eq!(redacted("Token abcdefgh", &[], b"abcdefgh").unwrap().body.0, b"redacted");
        assert_eq!(redacted("correct 1", &[], b"[1]").unwrap().body.0, b"[1]");
        let longest = "a-b+".repeat(2000);
        assert_eq!(redacted(&longest, &[], longest.as_bytes()).unwrap().body.0, b"redacted");
    }

    #[test]
    fn a_compressed_answer_is_not_passed_on() {
        let refusal = redacted("hunter22", &[("content-encoding", "gzip")], b"any").err().unwrap();
        assert!(refusal.to_string().contains("compressed"));
    }

    #[test]
    fn a_value_that_cannot_be_a_header_is_refused_and_not_quoted() {
        for (value, cause) in [
            (&b" \n"[..], "empty"),
            (b"hunter2", "fewer than 8"),
            (b"hunter2\nHost: a", "line break"),
            (b"hunter2\xff", "not text"),
        ] {
            let error = credentials(value).err().unwrap().to_string();
            assert!(error.contains(cause) && error.contains("a/b") && !error.contains("hunter2"), "{error}");
        }
    }
}

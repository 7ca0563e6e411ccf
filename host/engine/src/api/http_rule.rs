//! One entry of a Module's `http`: which requests the host may send for it, and with which credentials.

use std::fmt;

use anyhow::{Context, ensure};
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use wasmfleet_sandbox::abi::SecretKey;

use super::Rule;
use super::namespaces::check_namespaces;
use crate::util::text::is_plain;
use crate::util::url::Url;

const MAX_URLS: usize = 64;
const MAX_URL_LENGTH: usize = 1024;
const MAX_METHODS: usize = 16;
const MAX_HEADERS: usize = 16;
/// One would show the credentials to the guest, and the other would open a tunnel.
const REFUSED_METHODS: [&str; 2] = ["TRACE", "CONNECT"];
/// They belong to the connection, and the client writes them.
const CONNECTION_HEADERS: [&str; 5] = ["host", "content-length", "transfer-encoding", "connection", "upgrade"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct HttpRule {
    pub urls: Vec<String>,
    pub methods: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<SecretHeader>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret_key_ref: Option<SecretKeyRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SecretHeader {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    pub secret_key_ref: SecretKeyRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretKeyRef {
    pub namespace: String,
    pub name: String,
    pub key: String,
}

impl HttpRule {
    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!((1..=MAX_URLS).contains(&self.urls.len()), "it needs 1 to {MAX_URLS} urls");
        for (index, url) in self.urls.iter().enumerate() {
            ensure!(url.len() <= MAX_URL_LENGTH && is_plain(url), "urls[{index}] may have {MAX_URL_LENGTH} characters");
            Url::parse_prefix(url).with_context(|| format!("urls[{index}]"))?;
        }
        ensure!((1..=MAX_METHODS).contains(&self.methods.len()), "it needs 1 to {MAX_METHODS} methods, such as GET");
        for method in &self.methods {
            let is_method = (1..=32).contains(&method.len()) && method.chars().all(|c| c.is_ascii_uppercase());
            ensure!(is_method, "{method:.40?} is no method in capitals, such as GET");
            ensure!(!REFUSED_METHODS.contains(&method.as_str()), "the method {method} cannot be allowed");
        }
        ensure!(self.headers.len() <= MAX_HEADERS, "it may have {MAX_HEADERS} headers");
        for (index, header) in self.headers.iter().enumerate() {
            header.validate().with_context(|| format!("headers[{index}]"))?;
            let is_new = self.headers[..index].iter().all(|other| !other.name.eq_ignore_ascii_case(&header.name));
            ensure!(is_new, "it has the header {} twice", header.name);
        }
        match (&self.ca, &self.ca_secret_key_ref) {
            (Some(_), Some(_)) => anyhow::bail!("it may have only one of ca and caSecretKeyRef"),
            (Some(pem), None) => wasmfleet_clusters::check_ca(pem).context("ca"),
            (None, Some(secret)) => secret.validate().context("caSecretKeyRef"),
            (None, None) => Ok(()),
        }
    }

    pub(crate) fn covers(&self, method: &str, url: &Url) -> bool {
        self.methods.iter().any(|allowed| allowed == method) && self.prefixes().any(|prefix| prefix.covers(url))
    }

    fn prefixes(&self) -> impl Iterator<Item = Url> {
        self.urls.iter().filter_map(|url| Url::parse_prefix(url).ok())
    }

    /// Whether `others` allow all of its requests, with any credentials.
    pub fn is_reached_by(&self, others: &[Self]) -> bool {
        self.is_within(others, |_| true)
    }

    /// Whether `others` would send all of its requests just as it does.
    pub fn is_covered_by(&self, others: &[Self]) -> bool {
        self.is_within(others, |other| {
            other.headers == self.headers && other.ca == self.ca && other.ca_secret_key_ref == self.ca_secret_key_ref
        })
    }

    fn is_within(&self, others: &[Self], agrees: impl Fn(&Self) -> bool) -> bool {
        let is_allowed =
            |method: &String, url: &Url| others.iter().find(|other| other.covers(method, url)).is_some_and(&agrees);
        others.contains(self) || self.prefixes().all(|url| self.methods.iter().all(|method| is_allowed(method, &url)))
    }

    /// The access to Secrets that the host itself needs in order to send its requests.
    pub(crate) fn secret_access(&self) -> impl Iterator<Item = Rule> {
        self.headers.iter().map(|header| &header.secret_key_ref).chain(&self.ca_secret_key_ref).map(|secret| Rule {
            namespaces: vec![secret.namespace.clone()],
            api_groups: vec![String::new()],
            resources: vec!["secrets".into()],
            resource_names: vec![secret.name.clone()],
            verbs: vec!["get".into()],
            ..Rule::default()
        })
    }
}

impl SecretHeader {
    fn validate(&self) -> anyhow::Result<()> {
        let name = HeaderName::try_from(&self.name).ok().context("its name is not that of an HTTP header")?;
        ensure!(!CONNECTION_HEADERS.contains(&name.as_str()), "the header {} cannot be set", self.name);
        ensure!(HeaderValue::try_from(&self.prefix).is_ok(), "its prefix has a control character");
        self.secret_key_ref.validate().context("secretKeyRef")
    }
}

impl SecretKeyRef {
    fn validate(&self) -> anyhow::Result<()> {
        for (field, value) in [("namespace", &self.namespace), ("name", &self.name), ("key", &self.key)] {
            let is_name = value.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
            ensure!(is_name && (1..=253).contains(&value.len()), "{value:.40?} is not a Secret's {field}");
        }
        check_namespaces(std::slice::from_ref(&self.namespace))
    }

    pub(crate) fn to_key(&self) -> SecretKey {
        SecretKey { namespace: self.namespace.clone(), name: self.name.clone(), key: self.key.clone() }
    }
}

impl fmt::Display for SecretKeyRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {} of the Secret {}/{}", self.key, self.namespace, self.name)
    }
}

impl fmt::Display for HttpRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "send {} to {}", self.methods.join(", "), self.urls.join(", "))?;
        for header in &self.headers {
            write!(f, ", with {} from {}", header.name, header.secret_key_ref)?;
        }
        if !self.headers.is_empty() && self.prefixes().any(|prefix| !prefix.is_https) {
            f.write_str(", unencrypted")?;
        }
        match (&self.ca, &self.ca_secret_key_ref) {
            (Some(_), _) => f.write_str(", trusting a CA of its own"),
            (None, Some(secret)) => write!(f, ", trusting the CA in {secret}"),
            (None, None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "{name: Authorization, secretKeyRef: {namespace: a, name: b, key: c}}";

    fn rule(yaml: &str) -> HttpRule {
        serde_saphyr::from_str(&format!("{{{yaml}}}")).unwrap()
    }

    #[test]
    fn a_faulty_rule_is_refused_with_its_cause() {
        let sound = "urls: ['https://a.test/'], methods: [GET]";
        rule(&format!("{sound}, headers: [{TOKEN}]")).validate().unwrap();
        for (yaml, cause) in [
            ("methods: [GET]".to_owned(), "1 to 64 urls"),
            ("urls: ['https://a.test/']".into(), "methods, such as GET"),
            (sound.replace("https://", ""), "urls[0]: it is not of the form"),
            (sound.replace(".test/", ".test/*"), "needs no *"),
            (sound.replace("a.test", "*"), "*. and a name"),
            (sound.replace(".test/", ".test/?a=b"), "query"),
            (sound.replace("GET", "get"), "capitals"),
            (sound.replace("GET", "TRACE"), "cannot be allowed"),
            (format!("{sound}, headers: [{TOKEN}, {TOKEN}]"), "twice"),
            (format!("{sound}, headers: [{}]", TOKEN.replace("Authorization", "Host")), "cannot be set"),
            (format!("{sound}, headers: [{}]", TOKEN.replace("name: b", "name: '*'")), "not a Secret's name"),
            (format!("{sound}, ca: text"), "PEM"),
        ] {
            let error = format!("{:#}", rule(&yaml).validate().unwrap_err());
            assert!(error.contains(cause), "{yaml}: {error}");
        }
    }

    #[test]
    fn a_rule_is_new_if_it_reaches_further_or_with_other_credentials() {
        let granted = [rule("urls: ['https://*.a.test/v1/'], methods: [GET, PUT]")];
        assert!(rule("urls: ['https://b.a.test/v1/x'], methods: [PUT]").is_covered_by(&granted));
        assert!(!rule("urls: ['https://b.a.test/'], methods: [PUT]").is_covered_by(&granted));
        assert!(!rule("urls: ['https://b.a.test/v1/'], methods: [POST]").is_covered_by(&granted));
        let with_token = rule(&format!("urls: ['https://b.a.test/v1/'], methods: [GET], headers: [{TOKEN}]"));
        assert!(!with_token.is_covered_by(&granted) && with_token.is_reached_by(&granted));
    }
}

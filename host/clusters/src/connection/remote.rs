//! A cluster that someone other than the administrator describes, in a Secret. Only inline data is accepted.
//!
//! No message here quotes its input, since any part of it could be a credential.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use kube::Config;
use kube::config::KubeConfigOptions;
use serde_json::{Value, json};

use super::transport::choose_proxy;
use crate::{Error, Result};

/// Each would have the host run a program, read a file, or act as someone else.
const REFUSED_USER_FIELDS: [&str; 11] = [
    "exec",
    "auth-provider",
    "tokenFile",
    "client-certificate",
    "client-key",
    "username",
    "password",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];

/// All that a connection is made from. Equal ones share a connection and its caches. It has no `Debug` on purpose.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Remote {
    server: Uri,
    pub tls_server_name: Option<String>,
    /// PEM. None means the system's roots.
    pub ca: Option<Vec<u8>>,
    pub skips_tls_checks: bool,
    token: Option<String>,
    /// The certificate and its key, as PEM.
    identity: Option<(Vec<u8>, Vec<u8>)>,
    proxy: Option<Uri>,
    pub proxy_headers: BTreeMap<String, String>,
}

fn bad(cause: impl Into<String>) -> Error {
    Error::BadConnection(cause.into())
}

impl Remote {
    pub fn new(server: &str) -> Result<Self> {
        let url = server.trim().trim_end_matches('/').parse::<Uri>().ok().filter(|url| {
            matches!(url.scheme_str(), Some("https" | "http"))
                && url.host().is_some_and(|host| !host.is_empty())
                && !server.contains(['@', '?', '#'])
        });
        let cause = "the server's address is not a URL such as https://host:6443, with no login, query or fragment";
        Ok(Self { server: url.ok_or_else(|| bad(cause))?, ..Self::default() })
    }

    /// The current context, or the only one. The others are not looked at, so they may use anything.
    pub fn from_kubeconfig(bytes: &[u8]) -> Result<Self> {
        let text = crate::text::decode(bytes).ok_or_else(|| bad("the kubeconfig is not text"))?;
        let kubeconfig: Value = serde_saphyr::from_str(&text).map_err(|error| {
            let place = error.location().map(|at| format!(" (line {}, column {})", at.line(), at.column()));
            bad(format!("the kubeconfig is not valid YAML{}", place.unwrap_or_default()))
        })?;
        let context =
            match (given(&kubeconfig["current-context"]), kubeconfig["contexts"].as_array().map(Vec::as_slice)) {
                (Some(name), _) => entry(&kubeconfig, "context", name)?,
                (None, Some([only])) => &only["context"],
                (None, Some([_, ..])) => return Err(bad("the kubeconfig has several contexts and no current-context")),
                (None, _) => return Err(bad("it is not a kubeconfig: it has no contexts")),
            };
        let cluster = entry(&kubeconfig, "cluster", &context["cluster"])?;
        let user = given(&context["user"]).map_or(Ok(&Value::Null), |name| entry(&kubeconfig, "user", name))?;
        let mut refused =
            REFUSED_USER_FIELDS.iter().map(|field| (user, *field)).chain([(cluster, "certificate-authority")]);
        if let Some((_, field)) = refused.find(|(part, field)| given(&part[field]).is_some()) {
            return Err(bad(format!(
                "the kubeconfig uses {field}, but only an inline CA, token and client certificate are accepted"
            )));
        }

        let mut remote = Self::new(string(cluster, "server")?.unwrap_or_default())?;
        remote.tls_server_name = string(cluster, "tls-server-name")?.map(Into::into);
        remote.ca = data(cluster, "certificate-authority-data")?;
        remote.skips_tls_checks = cluster["insecure-skip-tls-verify"] == true;
        remote.identity = match (data(user, "client-certificate-data")?, data(user, "client-key-data")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(bad("the kubeconfig needs both client-certificate-data and client-key-data")),
        };
        string(user, "token")?.map(|token| remote.set_token(token.as_bytes())).transpose()?;
        string(cluster, "proxy-url")?.map(|proxy| remote.set_proxy(proxy)).transpose()?;
        Ok(remote)
    }

    pub fn set_token(&mut self, token: &[u8]) -> Result<()> {
        match token.trim_ascii() {
            [] => return Err(bad("the token is empty")),
            token if token.iter().all(u8::is_ascii_graphic) => self.token = Some(String::from_utf8_lossy(token).into()),
            _ => return Err(bad("the token holds spaces or characters that are not ASCII")),
        }
        Ok(())
    }

    pub fn set_proxy(&mut self, url: &str) -> Result<()> {
        let url = url.trim().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")));
        self.proxy = Some(url.ok_or_else(|| bad("the proxy's address is not an http, https or socks5 URL"))?);
        Ok(())
    }

    /// The server and any proxy, as `scheme://host:port`, with the port only where it is given.
    pub fn origins(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.server).chain(&self.proxy).map(|url| {
            format!("{}://{}", url.scheme_str().unwrap_or_default(), host_and_port(url)).to_ascii_lowercase()
        })
    }

    /// Whether someone on the way could read the credentials.
    pub fn is_insecure(&self) -> bool {
        self.skips_tls_checks || self.server.scheme_str() != Some("https")
    }

    pub(super) fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    pub(crate) fn address(&self) -> String {
        host_and_port(&self.server)
    }

    pub(super) async fn load(&self) -> Result<(Config, HeaderMap)> {
        let encoded = |pem: Option<&Vec<u8>>| pem.map(|pem| STANDARD.encode(pem));
        let cluster = json!({
            "server": self.server.to_string(),
            "tls-server-name": self.tls_server_name,
            "insecure-skip-tls-verify": self.skips_tls_checks,
            "certificate-authority-data": encoded(self.ca.as_ref().filter(|_| !self.skips_tls_checks)),
        });
        let user = json!({
            "token": self.token,
            "client-certificate-data": encoded(self.identity.as_ref().map(|(certificate, _)| certificate)),
            "client-key-data": encoded(self.identity.as_ref().map(|(_, key)| key)),
        });
        let kubeconfig = json!({
            "clusters": [{"name": "only", "cluster": cluster}],
            "users": [{"name": "only", "user": user}],
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "current-context": "only",
        });
        let kubeconfig = serde_json::from_value(kubeconfig).map_err(|_| bad("the credentials are malformed"))?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.ok();
        let mut config = config
            .filter(|config| config.root_cert.as_ref().is_none_or(|certificates| !certificates.is_empty()))
            .ok_or_else(|| bad("the CA is not a certificate in PEM form"))?;
        choose_proxy(&mut config, self.proxy.clone());

        let header = |(name, value): (&String, &String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers = self.proxy_headers.iter().map(header).collect::<Option<_>>();
        Ok((config, headers.ok_or_else(|| bad("a proxy header is not a valid HTTP header"))?))
    }
}

pub(super) fn host_and_port(url: &Uri) -> String {
    format!("{}{}", url.host().unwrap_or_default(), url.port().map_or(String::new(), |port| format!(":{port}")))
}

/// Tools write an unset field as null or as empty.
fn given(value: &Value) -> Option<&Value> {
    Some(value).filter(|value| ![Value::Null, json!(""), json!([]), json!({})].contains(value))
}

fn entry<'a>(kubeconfig: &'a Value, what: &str, name: &Value) -> Result<&'a Value> {
    let mut entries = kubeconfig[format!("{what}s")].as_array().into_iter().flatten();
    let found = entries.find(|entry| entry["name"] == *name).map(|entry| &entry[what]);
    found.ok_or_else(|| bad(format!("the kubeconfig's current context names a {what} that is not among its {what}s")))
}

fn string<'a>(part: &'a Value, field: &str) -> Result<Option<&'a str>> {
    let text = given(&part[field])
        .map(|value| value.as_str().ok_or_else(|| bad(format!("the kubeconfig's {field} is not a string"))));
    text.transpose()
}

fn data(part: &Value, field: &str) -> Result<Option<Vec<u8>>> {
    let decode = |text: &str| {
        STANDARD
            .decode(text.split_whitespace().collect::<String>())
            .map_err(|_| bad(format!("the kubeconfig's {field} is not base64")))
    };
    string(part, field)?.map(decode).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBECONFIG: &str = "current-context: b
contexts:
- {name: a, context: {cluster: a, user: a}}
- {name: b, context: {cluster: b, user: b}}
clusters:
- {name: a, cluster: {server: 'https://a.test', certificate-authority: /ca.crt}}
- {name: b, cluster: {server: 'https://b.test:6443/', certificate-authority-data: Y2E=}}
users:
- {name: a, user: {exec: {command: login}}}
- name: b
  user:
    token: |
      hunter2
";

    fn refusal(text: &str) -> String {
        Remote::from_kubeconfig(text.as_bytes()).err().expect(text).to_string()
    }

    #[test]
    fn a_kubeconfig_means_the_same_however_it_was_saved() {
        let expected = Remote {
            ca: Some(b"ca".into()),
            token: Some("hunter2".into()),
            ..Remote::new("https://b.test:6443").unwrap()
        };
        let json = format!("{:#}", serde_saphyr::from_str::<Value>(KUBECONFIG).unwrap());
        let windows = format!("\u{feff}{}", KUBECONFIG.replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let tabbed = json.replace("  ", "\t");
        for (index, bytes) in [KUBECONFIG.as_bytes(), json.as_bytes(), tabbed.as_bytes(), windows.as_bytes(), &utf16]
            .into_iter()
            .enumerate()
        {
            assert!(Remote::from_kubeconfig(bytes).unwrap() == expected, "form {index}");
        }
    }

    #[test]
    fn whatever_would_run_a_program_or_read_a_file_is_refused_by_name() {
        for field in REFUSED_USER_FIELDS {
            assert!(refusal(&format!("{KUBECONFIG}    {field}: x")).contains(&format!("uses {field},")));
        }
        let with_path = KUBECONFIG.replace("certificate-authority-data: Y2E=", "certificate-authority: /ca.crt");
        assert!(refusal(&with_path).contains("uses certificate-authority,"));
    }

    #[test]
    fn a_refusal_names_its_cause_and_quotes_nothing() {
        for (text, cause) in [
            ("hunter2".into(), "no contexts"),
            (KUBECONFIG.replace("token: |", "token: [hunter2"), "not valid YAML (line"),
            (KUBECONFIG.replace("current-context: b", "current-context: hunter2"), "names a context"),
            (KUBECONFIG.replace("current-context: b", ""), "no current-context"),
            (KUBECONFIG.replace("https://b", "https://me:hunter2@b"), "no login"),
            (KUBECONFIG.replace("Y2E=", "hunter2!"), "not base64"),
            (KUBECONFIG.replace("hunter2", "Bearer hunter2"), "holds spaces"),
            (KUBECONFIG.replace("Y2E=", "Y2E=, proxy-url: 'ftp://me:hunter2@p'"), "proxy's address"),
        ] {
            let refusal = refusal(&text);
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}

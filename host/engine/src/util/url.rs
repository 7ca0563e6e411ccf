//! URLs that mean the same to us and to any server. One that a server could read in another way is refused, and is
//! never rewritten, since a signature may cover it.

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use percent_encoding::percent_decode_str;

/// Servers and the proxies before them may each decode a path once.
const MAX_DECODINGS: usize = 4;

#[derive(Debug, PartialEq)]
pub(crate) struct Url {
    pub is_https: bool,
    /// In lower case. That of a prefix may begin with `*.`.
    pub host: String,
    pub port: u16,
    /// As it was written.
    pub path: String,
}

impl Url {
    /// Its query is left out. No message quotes the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let url = Self::parse_any_host(text)?;
        ensure!(is_host(&url.host), "its host is neither a name nor an address");
        Ok(url)
    }

    pub fn parse_prefix(text: &str) -> Result<Self> {
        let url = Self::parse_any_host(text)?;
        ensure!(!text.contains(['?', '#']), "a prefix can have neither a query nor a fragment");
        ensure!(!url.path.contains('*'), "it is a prefix already, so its path needs no *");
        let host = url.host.strip_prefix("*.").unwrap_or(&url.host);
        ensure!(is_host(host), "its host must be a name, an address, or *. and a name");
        Ok(url)
    }

    fn parse_any_host(text: &str) -> Result<Self> {
        let expected = "it is not of the form https://host/path";
        let uri: Uri = text.parse().context(expected)?;
        let (is_https, usual_port) = match uri.scheme_str() {
            Some("https") => (true, 443),
            Some("http") => (false, 80),
            _ => bail!(expected),
        };
        let authority = uri.authority().context(expected)?;
        ensure!(!authority.as_str().contains('@'), "it has a user or a password, which belong in a header");
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() == authority.host() => usual_port,
            None => bail!("its port is not a number up to 65535"),
        };
        check_path(uri.path())?;
        Ok(Self { is_https, host: authority.host().to_ascii_lowercase(), port, path: uri.path().into() })
    }

    /// Whether `url` lies at or below this prefix. It may be a prefix itself.
    pub fn covers(&self, url: &Self) -> bool {
        let has_host = match self.host.strip_prefix('*') {
            Some(domain) => url.host.ends_with(domain),
            None => url.host == self.host,
        };
        let is_below = match url.path.strip_prefix(&self.path) {
            Some(rest) => rest.is_empty() || rest.starts_with('/') || self.path.ends_with('/'),
            None => false,
        };
        self.is_https == url.is_https && self.port == url.port && has_host && is_below
    }

    /// The prefix that covers it and its neighbours.
    pub fn folder(&self) -> String {
        let (scheme, usual_port) = if self.is_https { ("https", 443) } else { ("http", 80) };
        let port = if self.port == usual_port { String::new() } else { format!(":{}", self.port) };
        let path = match self.path.rfind('/') {
            Some(0) | None => &self.path,
            Some(slash) => &self.path[..=slash],
        };
        format!("{scheme}://{}{port}{path}", self.host)
    }
}

fn is_host(host: &str) -> bool {
    if let Some(address) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return address.parse::<std::net::Ipv6Addr>().is_ok();
    }
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    host.strip_suffix('.').unwrap_or(host).split('.').all(is_label)
}

/// An encoded slash is allowed, since APIs use it inside names. Below a prefix only `..` can lead out of it.
fn check_path(path: &str) -> Result<()> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_DECODINGS {
        ensure!(!path.contains(char::is_control), "its path has a control character");
        for segment in path.split(['/', '\\']) {
            // Some servers drop a segment's parameters or its spaces, and a proxy may end a decoded path early.
            let name = segment.split([';', '?', '#']).next().unwrap_or_default().trim();
            ensure!(name != "." && name != "..", "its path has a . or .. segment, plain or encoded");
        }
        let decoded = percent_decode_str(&path).decode_utf8().ok().context("its path is not UTF-8")?.into_owned();
        if decoded == path {
            return Ok(());
        }
        path = decoded;
    }
    bail!("its path is encoded too many times over")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(prefix: &str, url: &str) -> bool {
        Url::parse_prefix(prefix).unwrap().covers(&Url::parse(url).unwrap())
    }

    #[test]
    fn a_prefix_covers_its_own_origin_and_whole_segments_only() {
        for url in ["https://a.test/v1", "https://A.test:443/v1/x?y=/../z", "https://a.test/v1/group%2Fproject"] {
            assert!(covers("https://a.test/v1", url), "{url}");
        }
        for url in [
            "https://a.test/v10",
            "https://a.test/v1%2Fx",
            "https://a.test/V1",
            "https://a.test/?/v1",
            "http://a.test/v1",
            "https://a.test:444/v1",
            "https://a.test.b.test/v1",
            "https://b.a.test/v1",
        ] {
            assert!(!covers("https://a.test/v1", url), "{url}");
        }
        assert!(covers("https://a.test", "https://a.test/any") && !covers("https://a.test/v1/", "https://a.test/v1"));
    }

    #[test]
    fn a_wildcard_covers_the_names_below_its_domain() {
        let hosts = ["b.a.test", "c.b.a.test", "a.test", "ba.test"];
        let covered = hosts.map(|host| covers("https://*.a.test/", &format!("https://{host}/")));
        assert_eq!(covered, [true, true, false, false]);
    }

    #[test]
    fn a_url_that_could_be_read_in_two_ways_is_refused() {
        for (url, cause) in [
            ("https://a.test@b.test/", "a user or a password"),
            ("https://a.test:99999/", "port"),
            ("https://*.a.test/", "its host"),
            ("https://.a.test/", "its host"),
            ("ftp://a.test/", "form"),
            ("/v1", "form"),
            ("https://a.test/v1/../admin", ".."),
            ("https://a.test/v1/%2e%2E/admin", ".."),
            ("https://a.test/v1/..%2fadmin", ".."),
            ("https://a.test/v1/..%5cadmin", ".."),
            ("https://a.test/v1/%252e%252e/admin", ".."),
            ("https://a.test/v1/..;x/admin", ".."),
            ("https://a.test/v1/..%20/admin", ".."),
            ("https://a.test/v1/..%00/admin", "control"),
            ("https://a.test/v1/%c0%ae%c0%ae/admin", "UTF-8"),
            ("https://a.test/v1/%25252525252e", "too many"),
        ] {
            let error = Url::parse(url).expect_err(url).to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }

    #[test]
    fn the_suggested_prefix_covers_the_url_and_is_never_the_whole_host_for_a_path() {
        for (url, folder) in [
            ("https://a.test/v1/x?token=1", "https://a.test/v1/"),
            ("http://[::1]:81/health", "http://[::1]:81/health"),
            ("https://a.test", "https://a.test/"),
        ] {
            assert_eq!(Url::parse(url).unwrap().folder(), folder);
            assert!(covers(folder, url));
        }
    }
}

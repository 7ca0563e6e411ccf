//! Who may see the pages.
//!
//! The token is the first segment of every path. A cookie would be sent to every other port of this machine too.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

/// Long enough for a browser to start.
const SINGLE_USE_TIME: Duration = Duration::from_secs(60);

pub struct Access {
    port: u16,
    token: String,
    /// With the time at which it expires.
    single_use: Mutex<Option<(String, Instant)>>,
}

#[derive(Debug, PartialEq)]
pub enum Admission<'a> {
    /// With the rest of the path.
    Granted(&'a str),
    Redirect(String),
    Refused(&'static str),
}

fn new_token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl Access {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self { port, token: new_token()?, single_use: Mutex::default() })
    }

    fn address_with(&self, token: &str) -> String {
        format!("http://127.0.0.1:{}/{token}/", self.port)
    }

    pub fn address(&self) -> String {
        self.address_with(&self.token)
    }

    pub fn single_use_address(&self) -> Result<String> {
        Ok(self.address_with(&self.single_use.lock().insert((new_token()?, Instant::now() + SINGLE_USE_TIME)).0))
    }

    /// Any other `host` may be a site whose name has been pointed at loopback.
    pub fn admit<'a>(&self, host: &str, path: &'a str) -> Admission<'a> {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        if !["127.0.0.1", "localhost"].contains(&name) || port != self.port.to_string() {
            return Admission::Refused("The dashboard answers only at the address that `wasmfleet dashboard` printed.");
        }
        let mut segments = path.splitn(3, '/').skip(1);
        let (token, rest) = (segments.next().unwrap_or_default(), segments.next());
        let is_token = is_same(token, &self.token);
        let is_unused = |(unused, expiry): &mut (String, Instant)| is_same(token, unused) && Instant::now() < *expiry;
        match rest {
            Some(rest) if is_token => Admission::Granted(rest),
            _ if is_token || self.single_use.lock().take_if(is_unused).is_some() => {
                Admission::Redirect(format!("/{}/", self.token))
            }
            _ => Admission::Refused("This address lacks the token. Open the one that `wasmfleet dashboard` printed."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_needs_both_the_token_and_the_dashboards_own_host() {
        let access = Access::new(8000).unwrap();
        let page = format!("/{}/modules", access.token);
        for host in ["127.0.0.1:8000", "localhost:8000"] {
            assert_eq!(access.admit(host, &page), Admission::Granted("modules"));
        }
        for host in ["", "example.test:8000", "127.0.0.1.example.test:8000", "127.0.0.1:8001", "127.0.0.1"] {
            assert!(matches!(access.admit(host, &page), Admission::Refused(_)), "{host}");
        }
        for path in ["", "/", "//", "/modules", &page[..32], &format!("/x{page}")] {
            assert!(matches!(access.admit("localhost:8000", path), Admission::Refused(_)), "{path}");
        }
    }

    #[test]
    fn the_address_for_the_browser_works_once() {
        let access = Access::new(8000).unwrap();
        let address = access.single_use_address().unwrap();
        let path = address.trim_start_matches("http://127.0.0.1:8000");
        assert_eq!(access.admit("localhost:8000", path), Admission::Redirect(format!("/{}/", access.token)));
        assert!(matches!(access.admit("localhost:8000", path), Admission::Refused(_)));
    }
}

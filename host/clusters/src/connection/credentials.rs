//! Who a request says that we are.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::bad;
use super::plugin::Plugin;
use super::tls::Identity;
use crate::Result;

/// A kubelet replaces a Pod's token well before it expires.
const TOKEN_FILE_PERIOD: Duration = Duration::from_secs(60);

/// Where credentials come from. A plugin stands alone, and a token file takes the place of `authorization`.
#[derive(Default)]
pub(super) struct Login {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    pub token_file: Option<TokenFile>,
    pub plugin: Option<Arc<Plugin>>,
}

/// What one request is sent with.
#[derive(Clone, Default)]
pub(super) struct Credential {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    /// Shared among the copies, so that a plugin learns that its answer was refused.
    refused: Arc<AtomicBool>,
}

impl Credential {
    pub fn new(authorization: Option<HeaderValue>, identity: Option<Identity>) -> Self {
        Self { authorization, identity, refused: Arc::default() }
    }

    pub fn mark_refused(&self) {
        self.refused.store(true, Ordering::Relaxed);
    }

    pub fn is_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }
}

impl Login {
    pub async fn credential(&self) -> Result<Credential> {
        if let Some(plugin) = &self.plugin {
            return plugin.credential().await;
        }
        let authorization = match &self.token_file {
            Some(file) => Some(file.authorization()?),
            None => self.authorization.clone(),
        };
        Ok(Credential::new(authorization, self.identity.clone()))
    }
}

pub(super) struct TokenFile {
    path: PathBuf,
    state: Mutex<LastToken>,
}

struct LastToken {
    authorization: Option<HeaderValue>,
    read_at: Option<Instant>,
}

impl TokenFile {
    /// As in client-go, `fallback` serves until the file has been read, and the last token while it cannot be.
    pub fn new(path: PathBuf, fallback: Option<HeaderValue>) -> Self {
        Self { path, state: Mutex::new(LastToken { authorization: fallback, read_at: None }) }
    }

    fn authorization(&self) -> Result<HeaderValue> {
        let mut last = self.state.lock();
        let is_fresh = last.read_at.is_some_and(|at| at.elapsed() < TOKEN_FILE_PERIOD);
        let authorization = match &last.authorization {
            Some(known) if is_fresh => return Ok(known.clone()),
            Some(known) => self.read().unwrap_or_else(|_| known.clone()),
            None => self.read().map_err(|cause| bad(format!("the token file {}: {cause}", self.path.display())))?,
        };
        *last = LastToken { authorization: Some(authorization.clone()), read_at: Some(Instant::now()) };
        Ok(authorization)
    }

    fn read(&self) -> Result<HeaderValue> {
        let bytes = std::fs::read(&self.path).map_err(|error| bad(error.to_string()))?;
        bearer(&crate::text::decode(&bytes).ok_or_else(|| bad("it is not text"))?)
    }
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue> {
    match token.trim() {
        "" => Err(bad("the token is empty")),
        token => sensitive(format!("Bearer {token}")),
    }
}

pub(super) fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    sensitive(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
}

fn sensitive(text: String) -> Result<HeaderValue> {
    let mut value =
        HeaderValue::try_from(text).map_err(|_| bad("the token holds a line break or a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_file_is_trimmed_is_read_each_minute_and_may_go_missing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("token");
        let file = TokenFile::new(path.clone(), None);
        assert!(file.authorization().unwrap_err().to_string().contains("No such file"));
        std::fs::write(&path, "first\r\n").unwrap();
        assert_eq!(file.authorization().unwrap(), "Bearer first");

        std::fs::write(&path, "second\n").unwrap();
        assert_eq!(file.authorization().unwrap(), "Bearer first");
        tokio::time::advance(TOKEN_FILE_PERIOD).await;
        assert_eq!(file.authorization().unwrap(), "Bearer second");

        std::fs::remove_file(&path).unwrap();
        tokio::time::advance(TOKEN_FILE_PERIOD).await;
        assert_eq!(file.authorization().unwrap(), "Bearer second");
    }
}

//! A kubeconfig's `exec` plugin, which runs once for each expiry however many clients come and go.
//!
//! No message holds its stdout, its arguments or its environment. Its stderr is ours, as it is kubectl's.

use std::io::{ErrorKind, IsTerminal};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::Instant;

use super::bad;
use super::credentials::{Credential, bearer};
use super::tls::Identity;
use crate::{Error, Result, yaml};

/// How soon it runs again after it has failed, or the server has refused its answer.
const RETRY_PERIOD: Duration = Duration::from_secs(10);
/// Long enough for someone to log in with a browser.
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_OUTPUT: u64 = 1 << 20;
/// Beyond this many, those that no client uses are forgotten.
const MAX_REMEMBERED: usize = 64;

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub command: PathBuf,
    args: Vec<String>,
    env: Vec<Variable>,
    api_version: String,
    install_hint: Option<String>,
    provide_cluster_info: bool,
    interactive_mode: InteractiveMode,
}

#[derive(Deserialize, PartialEq)]
struct Variable {
    name: String,
    value: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
enum InteractiveMode {
    Never,
    #[default]
    IfAvailable,
    Always,
}

pub(super) struct Plugin {
    spec: Spec,
    cluster: Value,
    /// Locked while the plugin runs, so that all who need it wait for the one run.
    last_run: Arc<tokio::sync::Mutex<Option<Run>>>,
}

struct Run {
    answer: Result<Answer>,
    ended: Instant,
    /// Whether the plugin gave an answer that had not expired yet.
    was_current: bool,
}

struct Answer {
    credential: Credential,
    expires: Option<SystemTime>,
}

impl Answer {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= SystemTime::now())
    }
}

impl Run {
    fn new(answer: Result<Answer>) -> Self {
        let was_current = answer.as_ref().is_ok_and(|answer| !answer.has_expired());
        Self { answer, ended: Instant::now(), was_current }
    }

    fn is_outdated(&self) -> bool {
        let may_retry = self.ended.elapsed() >= RETRY_PERIOD;
        match &self.answer {
            Ok(answer) if self.was_current => answer.has_expired() || (may_retry && answer.credential.is_refused()),
            _ => may_retry,
        }
    }

    fn credential(&self) -> Result<Credential> {
        self.answer.as_ref().map(|answer| answer.credential.clone()).map_err(Clone::clone)
    }
}

impl Plugin {
    /// The process has one plugin for each command and cluster, since the Lease has a connection of its own.
    pub fn shared(spec: Spec, cluster: Value) -> Result<Arc<Self>> {
        static PLUGINS: Mutex<Vec<Arc<Plugin>>> = Mutex::new(Vec::new());
        if spec.command.as_os_str().is_empty() {
            return Err(bad("its exec plugin has no command"));
        }
        let mut plugins = PLUGINS.lock();
        if let Some(known) = plugins.iter().find(|known| known.spec == spec && known.cluster == cluster) {
            return Ok(known.clone());
        }
        if plugins.len() >= MAX_REMEMBERED {
            plugins.retain(|plugin| Arc::strong_count(plugin) > 1);
        }
        let plugin = Arc::new(Self { spec, cluster, last_run: Arc::default() });
        plugins.push(plugin.clone());
        Ok(plugin)
    }

    pub async fn credential(self: &Arc<Self>) -> Result<Credential> {
        let mut last_run = self.last_run.clone().lock_owned().await;
        if let Some(run) = last_run.as_ref().filter(|run| !run.is_outdated()) {
            return run.credential();
        }
        // The plugin runs in a task of its own, so that a request which gives up does not waste the run.
        let plugin = self.clone();
        let task = tokio::spawn(async move {
            let late = |_| Err(plugin.failure(format!("did not finish within {TIMEOUT:?}")));
            let answer = tokio::time::timeout(TIMEOUT, plugin.run()).await.unwrap_or_else(late);
            last_run.insert(Run::new(answer)).credential()
        });
        task.await.map_err(|_| self.failure("was interrupted"))?
    }

    /// The cause of a request's time-out, if that is the plugin.
    pub fn delay(&self) -> Option<Error> {
        self.last_run.try_lock().is_err().then(|| self.failure("has not finished yet"))
    }

    fn failure(&self, what: impl std::fmt::Display) -> Error {
        bad(format!("the exec plugin {} {what}", self.spec.command.display()))
    }

    async fn run(&self) -> Result<Answer> {
        let Spec { command, args, env, api_version, interactive_mode, .. } = &self.spec;
        let is_interactive = *interactive_mode != InteractiveMode::Never && std::io::stdin().is_terminal();
        if *interactive_mode == InteractiveMode::Always && !is_interactive {
            return Err(self.failure("needs a terminal, since its interactiveMode is Always"));
        }
        let mut info =
            json!({"apiVersion": api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if self.spec.provide_cluster_info {
            info["spec"]["cluster"] = self.cluster.clone();
        }
        let mut child = Command::new(command)
            .args(args)
            .envs(env.iter().map(|variable| (&variable.name, variable.value.as_deref().unwrap_or_default())))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| match (error.kind(), &self.spec.install_hint) {
                (ErrorKind::NotFound, Some(hint)) => self.failure(format!("was not found. {}", hint.trim())),
                (ErrorKind::NotFound, None) => self.failure("was not found"),
                _ => self.failure(format!("cannot be started: {error}")),
            })?;
        let mut output = Vec::new();
        let lost = |error| self.failure(format!("cannot be read from: {error}"));
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT).read_to_end(&mut output).await.map_err(lost)?;
        }
        let status = child.wait().await.map_err(lost)?;
        if !status.success() {
            return Err(self.failure(format!("failed ({status})")));
        }
        parse_answer(&output).map_err(|cause| self.failure(format!("gave no credential: {cause}")))
    }
}

fn parse_answer(output: &[u8]) -> Result<Answer> {
    let documents = crate::text::decode(output).and_then(|text| yaml::parse(&text, yaml::Keys::AsKubectl).ok());
    let status = documents.as_ref().and_then(|documents| documents.first()?.value["status"].as_object());
    let status = status.ok_or_else(|| bad("its output is not an ExecCredential with a status"))?;
    let field = |name: &str| status.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());

    let identity = match (field("clientCertificateData"), field("clientKeyData")) {
        (Some(certificate), Some(key)) => Some(Identity::from_pem(certificate.as_bytes(), key.as_bytes())?),
        (None, None) if field("token").is_some() => None,
        _ => return Err(bad("its status has neither a token nor a certificate with its key")),
    };
    let expires = field("expirationTimestamp").map(str::parse::<Timestamp>).transpose();
    let expires = expires.map_err(|_| bad("its expirationTimestamp is not in RFC 3339 form"))?;
    let credential = Credential::new(field("token").map(bearer).transpose()?, identity);
    Ok(Answer { credential, expires: expires.map(Into::into) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_with(expires: Option<SystemTime>) -> Run {
        Run::new(Ok(Answer { credential: Credential::default(), expires }))
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_serves_until_it_expires_or_is_refused_and_retries_are_spaced() {
        let hour = Duration::from_secs(3600);
        let lasting = run_with(None);
        let current = run_with(Some(SystemTime::now() + hour));
        let refused = run_with(None);
        let stale = run_with(Some(SystemTime::now() - hour));
        let failed = Run::new(Err(bad("no")));
        refused.credential().unwrap().mark_refused();
        let expired = Run { was_current: true, ..run_with(Some(SystemTime::now())) };

        let outdated = || [&lasting, &current, &refused, &stale, &failed, &expired].map(Run::is_outdated);
        assert_eq!(outdated(), [false, false, false, false, false, true]);
        tokio::time::advance(RETRY_PERIOD).await;
        assert_eq!(outdated(), [false, false, true, true, true, true]);
    }

    #[tokio::test]
    async fn a_request_that_gives_up_does_not_waste_the_run() {
        let dir = tempfile::tempdir().unwrap();
        let script =
            r#"cd "$0"; echo >> runs; until [ -e go ]; do sleep 0.01; done; echo '{"status": {"token": "t"}}'"#;
        let spec = serde_json::from_value(json!({"command": "sh", "args": ["-c", script, dir.path()]})).unwrap();
        let plugin = Plugin::shared(spec, Value::Null).unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(50), plugin.credential()).await.is_err());
        assert_eq!(plugin.delay().unwrap().to_string(), "the exec plugin sh has not finished yet");

        std::fs::write(dir.path().join("go"), "").unwrap();
        assert_eq!(plugin.credential().await.unwrap().authorization.unwrap(), "Bearer t");
        assert_eq!(std::fs::read_to_string(dir.path().join("runs")).unwrap(), "\n");
    }
}

//! The call of `describe`, during which a guest can reach only the log, the clock and randomness.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Map, Value};
use wasmfleet_sandbox::{Guest, Host, Limits, abi, async_trait};

use crate::revision::Description;
use crate::telemetry::LogLimit;
use crate::util::clock::{Clock, SystemClock};
use crate::util::random::random_bytes;
use crate::util::text::shorten;

/// The prefix of the error with which a guest refuses its config.
pub const CONFIG_REFUSED: &str = "the module refuses its config: ";

/// Has the guest check `config`, and checks its answer.
pub async fn describe(guest: &Guest, config: &Map<String, Value>, limits: Limits) -> anyhow::Result<Description> {
    let config = serde_json::to_string(config)?;
    let answer =
        guest.describe(Arc::new(Describing::default()), limits, &config).await.context("describe did not finish")?;
    let json = answer.map_err(|refusal| anyhow!("{CONFIG_REFUSED}{}", shorten(&refusal)))?;
    let description = Description::parse(&json).context("the module's description is invalid")?;
    ensure!(
        description.controllers.is_empty() || guest.reconciles(),
        "it describes controllers, and exports no reconciler"
    );
    ensure!(description.policies.is_empty() || guest.reviews(), "it describes policies, and exports no reviewer");
    Ok(description)
}

#[derive(Default)]
struct Describing(LogLimit);

fn denied<T>() -> Result<T, abi::Error> {
    Err(abi::Error::Denied("describe cannot reach a cluster".into()))
}

#[async_trait]
impl Host for Describing {
    async fn get(&self, _: abi::Query, _: String) -> Result<Option<String>, abi::Error> {
        denied()
    }

    async fn list(&self, _: abi::Query, _: String) -> Result<Vec<String>, abi::Error> {
        denied()
    }

    async fn discover(&self, _: abi::Cluster) -> Result<abi::Discovery, abi::Error> {
        denied()
    }

    async fn resolve(&self, _: abi::Cluster, _: abi::Kind) -> Result<abi::ApiResource, abi::Error> {
        denied()
    }

    async fn probe(&self, _: abi::Cluster, _: String, _: u32) -> Result<abi::Response, abi::Error> {
        denied()
    }

    async fn submit(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written, abi::Error>> {
        operations.iter().map(|_| denied()).collect()
    }

    fn attached(&self, _: &str) -> Result<Vec<abi::Policy>, abi::Error> {
        denied()
    }

    async fn consult(&self, _: String, _: String, _: String) -> Result<String, abi::Error> {
        denied()
    }

    async fn event(&self, _: abi::Subject, _: bool, _: String, _: String) {
        self.log(abi::Level::Warn, "an Event was dropped: describe cannot post one", &[]);
    }

    fn log(&self, level: abi::Level, message: &str, fields: &[(String, String)]) {
        self.0.log(level, message, fields);
    }

    fn measure(&self, _: &str, _: &[String], _: f64) {
        self.log(abi::Level::Warn, "a measurement was dropped: describe cannot take one", &[]);
    }

    fn now(&self) -> u64 {
        SystemClock.unix_millis()
    }

    fn random(&self, bytes: &mut [u8]) {
        random_bytes(bytes);
    }
}

//! What a guest can reach during `describe`: the log, the clock and randomness.

use wasmfleet_sandbox::{Host, abi, async_trait};

use crate::telemetry::LogLimit;

#[derive(Default)]
pub(crate) struct Describing(LogLimit);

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
        super::now_ms()
    }

    fn random(&self, bytes: &mut [u8]) {
        super::random_bytes(bytes);
    }
}

//! Reconciles in the sandbox alone, on objects that are kept in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use serde_json::{Value, json};
use wasmfleet_sandbox::abi::{self, Error};
use wasmfleet_sandbox::{Guest, Host, Limits, async_trait};

const LIMITS: Limits = Limits { memory: 256 << 20, timeout: Duration::from_secs(60) };

#[derive(Default)]
pub struct Store {
    /// By kind and name.
    objects: Mutex<HashMap<(String, String), String>>,
}

impl Store {
    /// The mean microseconds of so many reconciles, each of which is handed this object.
    pub async fn time(
        self: &Arc<Self>,
        guest: &Guest,
        controller: &str,
        object: &Value,
        reconciles: usize,
    ) -> Result<f64> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let request = abi::Request {
            controller: controller.into(),
            namespace: Some(text(&object["metadata"]["namespace"])),
            name: text(&object["metadata"]["name"]),
            object: Some(object.to_string()),
            config: "{}".into(),
            memo: None,
            options: None,
        };
        self.objects.lock().entry((text(&object["kind"]), request.name.clone())).or_insert(object.to_string());
        let began = Instant::now();
        for _ in 0..reconciles {
            guest.reconcile(self.clone(), LIMITS, &request).await?.map_err(|failure| anyhow!(failure.message))?;
        }
        Ok(began.elapsed().as_secs_f64() * 1e6 / reconciles as f64)
    }

    pub fn object(&self, kind: &str, name: &str) -> Result<Value> {
        let objects = self.objects.lock();
        let text = objects.get(&(kind.into(), name.into())).with_context(|| format!("there is no {kind} {name}"))?;
        Ok(serde_json::from_str(text)?)
    }
}

fn with_identity(object: &str) -> String {
    let mut object: Value = serde_json::from_str(object).unwrap_or_default();
    object["metadata"]["uid"] = json!("0b8f6c1e-51d2-4c39-9d0a-7e3a5f2c8b44");
    object["metadata"]["resourceVersion"] = json!("1");
    object.to_string()
}

fn denied<T>() -> Result<T, Error> {
    Err(Error::Denied("the reconcile may only get, create and replace".into()))
}

#[async_trait]
impl Host for Store {
    async fn submit(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written, Error>> {
        let keep = |operation: abi::Operation| {
            let (abi::Change::Create(object) | abi::Change::Replace(object)) = operation.change else {
                return denied();
            };
            let key = (operation.kind.kind, operation.name.unwrap_or_default());
            let object = if self.objects.lock().contains_key(&key) { object } else { with_identity(&object) };
            self.objects.lock().insert(key, object.clone());
            Ok(abi::Written { object: Some(object), changed: true })
        };
        operations.into_iter().map(keep).collect()
    }

    async fn get(&self, query: abi::Query, name: String) -> Result<Option<String>, Error> {
        Ok(self.objects.lock().get(&(query.kind.kind, name)).cloned())
    }

    async fn list(&self, _: abi::Query, _: String) -> Result<Vec<String>, Error> {
        denied()
    }

    async fn discover(&self, _: abi::Cluster) -> Result<abi::Discovery, Error> {
        denied()
    }

    async fn resolve(&self, _: abi::Cluster, kind: abi::Kind) -> Result<abi::ApiResource, Error> {
        let plural = format!("{}s", kind.kind.to_lowercase());
        Ok(abi::ApiResource {
            kind,
            plural,
            namespaced: true,
            preferred: true,
            verbs: vec!["watch".into()],
            options: None,
        })
    }

    async fn probe(&self, _: abi::Cluster, _: String, _: u32) -> Result<abi::Response, Error> {
        denied()
    }

    fn attached(&self, _: &str) -> Result<Vec<abi::Policy>, Error> {
        denied()
    }

    async fn consult(&self, _: String, _: String, _: String) -> Result<String, Error> {
        denied()
    }

    async fn event(&self, _: abi::Subject, _: bool, _: String, _: String) {}

    fn log(&self, _: abi::Level, message: &str, _: &[(String, String)]) {
        eprintln!("{message}");
    }

    fn measure(&self, _: &str, _: &[String], _: f64) {}

    fn now(&self) -> u64 {
        1
    }

    fn random(&self, bytes: &mut [u8]) {
        bytes.fill(1);
    }
}

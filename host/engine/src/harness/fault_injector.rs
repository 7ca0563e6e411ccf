//! Records the permissions that a guest uses in a test, counts its writes, and injects a fault at one of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Mutex;
use wasmfleet_clusters::{Cluster, Error, Kind, Mutation, ObjectKey, Reads, Result, Write, Written};
use wasmfleet_sandbox::{HttpRequest, HttpResponse, async_trait};

use crate::api::Rule;
use crate::context::{GuestRequest, GuestWrite, Interceptor};
use crate::grant::{Grant, Permission};

const TOUCHED: &str = "wasmfleet.dev/touched";

/// Answers a guest's HTTP requests in place of the services, which a test never reaches.
pub type Stubs = Arc<dyn Fn(&HttpRequest) -> Result<HttpResponse> + Send + Sync>;

/// A write that changed something, or an HTTP request with effects.
#[derive(Clone)]
pub struct Sent {
    /// Its place among those of its run.
    pub index: usize,
    /// None for an HTTP request.
    pub kind: Option<Kind>,
    pub label: String,
    /// Whether it names a `resourceVersion`, and so can meet a conflict.
    pub is_conditional: bool,
    /// The object of the reconcile that sent it.
    pub primary: (Kind, ObjectKey),
}

#[derive(Clone)]
pub enum Disturbance {
    /// The host dies when this write has been stored.
    Interruption(Sent),
    /// Someone else edits the object just before this write.
    Conflict(Sent),
}

#[derive(Default)]
pub(super) struct State {
    pub pending: Option<Disturbance>,
    pub sent: Vec<Sent>,
    pub is_interrupted: bool,
}

impl State {
    fn check_alive(&self) -> Result<()> {
        if self.is_interrupted {
            Err(Error::Unreachable("the test has interrupted the reconcile".into()))
        } else {
            Ok(())
        }
    }

    /// Notes an effect that has happened, and interrupts the host if this is the place.
    fn count(&mut self, sent: Sent) {
        let is_due =
            |pending: &mut Disturbance| matches!(pending, Disturbance::Interruption(at) if at.index == sent.index);
        self.is_interrupted = self.pending.take_if(is_due).is_some();
        self.sent.push(sent);
    }
}

/// Each single thing that the guest has asked to do, and whether it was allowed.
pub(super) type Asked = Arc<parking_lot::Mutex<BTreeSet<(Rule, bool)>>>;

pub(super) struct FaultInjector {
    /// Its lock is held across each write, so that they have one order.
    pub state: Mutex<State>,
    pub asked: Asked,
    pub stubs: Stubs,
}

#[async_trait]
impl Interceptor for FaultInjector {
    fn authorize(&self, grant: &Grant, permission: Permission) -> Result<()> {
        let result = grant.check(permission);
        if !matches!(result, Err(Error::Invalid(_))) {
            self.asked.lock().insert((permission.into(), result.is_ok()));
        }
        result
    }

    /// A test makes the caches lag on purpose, to see what the guest does then.
    async fn confirm_reads(&self, _: &Reads, _: Duration) -> Result<()> {
        Ok(())
    }

    async fn write(&self, write: GuestWrite<'_>) -> Result<Written> {
        let GuestWrite { cluster, write, reads, key, primary } = write;
        let mut state = self.state.lock().await;
        state.check_alive()?;
        let this = Sent {
            index: state.sent.len(),
            kind: Some(write.resource.kind.clone()),
            label: label(write),
            is_conditional: is_conditional(write),
            primary: (primary.clone(), key.object.clone()),
        };
        let is_due = |pending: &mut Disturbance| match pending {
            Disturbance::Conflict(at) => at.index == this.index && at.kind == this.kind && this.is_conditional,
            Disturbance::Interruption(_) => false,
        };
        let is_skipped = matches!(write.mutation, Mutation::Replace(_)) && is_as_cached(cluster, write);
        if !is_skipped && state.pending.take_if(is_due).is_some() {
            touch(cluster, write).await?;
        }
        let written = cluster.write(write, Some(reads)).await?;
        if written.changed {
            state.count(this);
        }
        Ok(written)
    }

    async fn send(&self, GuestRequest { request, sender, .. }: GuestRequest<'_>) -> Result<HttpResponse> {
        let mut state = self.state.lock().await;
        state.check_alive()?;
        let response = (self.stubs)(request)?;
        if request.has_effects()
            && response.status < 400
            && let Some((kind, key)) = sender
        {
            let primary = (kind.clone(), key.object.clone());
            let index = state.sent.len();
            state.count(Sent { index, kind: None, label: request.to_string(), is_conditional: false, primary });
        }
        Ok(response)
    }
}

fn label(Write { resource, namespace, name, subresource, mutation, .. }: &Write) -> String {
    let verb = match mutation {
        Mutation::Create(_) => "creating",
        Mutation::Delete(_) => "deleting",
        _ => "updating",
    };
    let part = subresource.as_ref().map(|subresource| format!("the {subresource} of ")).unwrap_or_default();
    let key = ObjectKey::new(namespace.as_deref(), name.as_deref().unwrap_or("(generated)"));
    format!("{verb} {part}{} {key}", resource.kind.kind)
}

fn is_conditional(write: &Write) -> bool {
    let body: Value = write.body().ok().and_then(|body| serde_json::from_slice(&body).ok()).unwrap_or_default();
    let tests_version = body.as_array().into_iter().flatten().any(|step| step["path"] == "/metadata/resourceVersion");
    tests_version || ["metadata", "preconditions"].iter().any(|part| body[part]["resourceVersion"].is_string())
}

fn is_as_cached(cluster: &Cluster, write: &Write) -> bool {
    let cached = write.key().and_then(|key| cluster.peek(&write.resource.kind, &key)).flatten();
    let cached = cached.and_then(|object| serde_json::from_str::<Value>(&object.to_json()).ok());
    cached.is_some() && cached == write.body().ok().and_then(|body| serde_json::from_slice(&body).ok())
}

/// Gives the object a new version, and leaves nothing else of it changed.
async fn touch(cluster: &Cluster, write: &Write) -> Result<()> {
    for value in [json!("yes"), Value::Null] {
        let patch = Mutation::MergePatch(json!({"metadata": {"annotations": {TOUCHED: value}}}).to_string());
        cluster
            .write(&Write::new(write.resource.clone(), write.namespace.as_deref(), write.name.as_deref(), patch), None)
            .await?;
    }
    Ok(())
}

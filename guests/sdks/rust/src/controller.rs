use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::bindings::exports::wasmfleet::guest::reconciler;
use crate::decode::decode;
use crate::{Context, Error, Resource, Result};

/// What follows a reconcile that succeeded. Its tracked reads enqueue the key in any case.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Next {
    pub(crate) after: Option<Duration>,
    pub(crate) memo: Option<Value>,
}

impl Next {
    /// Nothing, until the object or something that was read changes.
    pub fn wait() -> Self {
        Self::default()
    }

    /// Another reconcile after this long, or sooner if triggered.
    pub fn after(wait: Duration) -> Self {
        Self { after: Some(wait), memo: None }
    }

    /// Leaves a hint for the key's next reconcile. A restart or a swap drops it.
    pub fn with_memo(self, memo: Value) -> Self {
        Self { memo: Some(memo), ..self }
    }
}

/// All that a reconcile is told.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<K> {
    /// None for a cluster-scoped kind.
    pub namespace: Option<String>,
    /// The primary object's name.
    pub name: String,
    /// None if it has been deleted.
    pub object: Option<K>,
    /// What the key's last successful reconcile left with [`Next::with_memo`].
    pub memo: Option<Value>,
}

type Reconcile<'a> = Box<dyn Fn(reconciler::Request) -> Result<Next> + 'a>;

/// A primary kind, and the function that reconciles one object of it.
///
/// An `Err` has the key retried with backoff. A reconcile can be stopped after any call, so each must be safe to start
/// over.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Controller<'a> {
    pub(crate) name: String,
    primary: Value,
    cluster: Option<String>,
    namespaces: Vec<String>,
    selector: String,
    wake_on: Option<Vec<String>>,
    finalizers: Vec<String>,
    max_backoff: Option<String>,
    event_source: Option<String>,
    metrics_alias: Option<Value>,
    #[serde(skip)]
    pub(crate) reconcile: Reconcile<'a>,
}

impl<'a> Controller<'a> {
    /// `reconcile` gets each object that exists, terminating ones too.
    pub fn new<K: Resource>(name: &str, reconcile: impl Fn(K) -> Result<Next> + 'a) -> Self {
        Self::with_requests(name, move |request: Request<K>| request.object.map_or(Ok(Next::wait()), &reconcile))
    }

    /// `reconcile` also hears of deletions, and gets the memo.
    pub fn with_requests<K: Resource>(name: &str, reconcile: impl Fn(Request<K>) -> Result<Next> + 'a) -> Self {
        Self::of_kind(name, K::API_VERSION, K::KIND, reconcile)
    }

    /// As [`Self::with_requests`], for a primary kind that is read as `K`. See [`Api::of_kind`](crate::Api::of_kind).
    pub fn of_kind<K: DeserializeOwned>(
        name: &str,
        api_version: &str,
        kind: &'a str,
        reconcile: impl Fn(Request<K>) -> Result<Next> + 'a,
    ) -> Self {
        let typed = move |request: reconciler::Request| {
            let object = request.object.as_deref().map(decode).transpose();
            let object = object.context(format_args!("cannot read the {kind}")).map_err(Error::terminal)?;
            let memo = request.memo.as_deref().map(decode).transpose()?;
            reconcile(Request { namespace: request.namespace, name: request.name, object, memo })
        };
        Self {
            name: name.into(),
            primary: json!({"apiVersion": api_version, "kind": kind}),
            cluster: None,
            namespaces: vec![],
            selector: String::new(),
            wake_on: None,
            finalizers: vec![],
            max_backoff: None,
            event_source: None,
            metrics_alias: None,
            reconcile: Box::new(typed),
        }
    }

    /// The primary objects are on a cluster named by the host's `--cluster` flag.
    pub fn on_cluster(self, name: &str) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Only those in this namespace, and in those of other calls.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespaces.push(namespace.into());
        self
    }

    /// Only those that match, in the syntax of `kubectl -l`. One that stops matching gets a last reconcile.
    pub fn selector(self, selector: &str) -> Self {
        Self { selector: selector.into(), ..self }
    }

    /// Only changes at these JSON pointers enqueue a key, beside its object coming, going or starting to terminate.
    pub fn wake_on(self, pointers: &[&str]) -> Self {
        Self { wake_on: Some(pointers.iter().map(ToString::to_string).collect()), ..self }
    }

    /// An object that holds this finalizer keeps getting reconciles when it no longer matches the selector.
    pub fn finalizer(mut self, name: &str) -> Self {
        self.finalizers.push(name.into());
        self
    }

    /// The longest wait before a failed key is retried. The default is five minutes.
    pub fn max_backoff(self, longest: Duration) -> Self {
        Self { max_backoff: Some(format!("{}ms", longest.as_millis())), ..self }
    }

    /// The host's series about its reconciles are also served as `PREFIX_reconcile_total` and so on, with this
    /// `controller` label. It keeps the dashboards of an operator that the module replaces working.
    pub fn also_measured_as(self, prefix: &str, controller: &str) -> Self {
        Self { metrics_alias: Some(json!({"prefix": prefix, "controller": controller})), ..self }
    }

    /// The component that its Events name. The default is the controller's name.
    pub fn event_source(self, component: &str) -> Self {
        Self { event_source: Some(component.into()), ..self }
    }
}

//! From a guest's name for a cluster to the cluster itself. Credentials are read here, and go no nearer the guest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_clusters::{Cluster, Error, Kind, ObjectKey, Paths, Reads, Remote, Result, Scope, Target};
use wasmfleet_sandbox::abi::{self, SecretKey};

use super::allowance::Allowance;
use super::options;
use crate::grant::Place;
use crate::journal::Notes;
use crate::lifecycle::{Revision, Trial};
use crate::preview::Rehearsal;
use crate::runner::Services;

/// Many spellings can lead to one connection, so the quota of those is no bound.
const MOST_REMOTE_NAMES: usize = 8192;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct EndpointOptions {
    #[serde(rename = "proxyURL")]
    proxy_url: Option<String>,
    #[serde(rename = "proxyHeaders")]
    proxy_headers: BTreeMap<String, String>,
    #[serde(rename = "insecureSkipTLSVerify")]
    insecure_skip_tls_verify: bool,
}

/// A remote cluster, and the name of the connection grant that it is reached under.
type Connected = (Arc<Cluster>, String);

/// The part of a pass that its writes take along, since they can outlive the guest.
#[derive(Clone)]
pub(crate) struct Access {
    pub services: Arc<Services>,
    pub revision: Arc<Revision>,
    pub reads: Arc<Reads>,
    pub(super) allowance: Arc<Allowance>,
    /// So that one name means one cluster for the whole pass, even if its Secret changes meanwhile.
    connected: Arc<Mutex<HashMap<abi::Cluster, Connected>>>,
    pub trial: Option<Arc<Trial>>,
    pub rehearsal: Option<Arc<Rehearsal>>,
    /// None in a rehearsal.
    pub notes: Option<Arc<Notes>>,
}

impl Access {
    pub fn new(
        services: Arc<Services>,
        revision: Arc<Revision>,
        reads: Arc<Reads>,
        trial: Option<Arc<Trial>>,
        rehearsal: Option<Arc<Rehearsal>>,
    ) -> Self {
        let notes = rehearsal.is_none().then(Arc::default);
        let allowance = Arc::new(Allowance::new(revision.limits.memory));
        Self { services, revision, reads, allowance, connected: Arc::default(), trial, rehearsal, notes }
    }

    pub async fn cluster<'a>(&'a self, cluster: &'a abi::Cluster) -> Result<(Arc<Cluster>, Place<'a>)> {
        let name = match cluster {
            abi::Cluster::Local => None,
            abi::Cluster::Named(name) => Some(name.as_str()),
            abi::Cluster::Kubeconfig(secret) => {
                return self.remote(cluster, &[secret], Box::pin(self.kubeconfig(secret))).await;
            }
            abi::Cluster::Endpoint(endpoint) => {
                let secrets: Vec<_> = std::iter::once(&endpoint.token).chain(&endpoint.ca).collect();
                return self.remote(cluster, &secrets, Box::pin(self.endpoint(endpoint))).await;
            }
        };
        self.revision.grant.check_place(Place::of(name))?;
        Ok((self.services.host.clusters.get(name)?.clone(), Place::of(name)))
    }

    /// Of the connection grants that fit, the first counts. `read` only runs once one covers its Secrets.
    async fn remote(
        &self,
        name: &abi::Cluster,
        secrets: &[&SecretKey],
        read: impl Future<Output = Result<Remote>>,
    ) -> Result<(Arc<Cluster>, Place<'_>)> {
        let grants = self.revision.grant.connections_for(secrets)?;
        let known = self.connected.lock().get(name).cloned();
        if let Some((cluster, used)) = known
            && let Some(grant) = grants.iter().find(|grant| grant.name == used)
        {
            return Ok((cluster, Place::Connection(&grant.name)));
        }
        if self.connected.lock().len() >= MOST_REMOTE_NAMES {
            return Err(Error::Invalid(format!("a pass may name {MOST_REMOTE_NAMES} remote clusters at most")));
        }
        let remote = read.await?;
        let grant = self.revision.grant.connection_to(secrets, &remote)?;
        self.revision.grant.check_place(Place::Connection(&grant.name))?;
        let cluster = self.services.host.clusters.remote(remote, &self.services.watch_quota)?;
        self.connected.lock().insert(name.clone(), (cluster.clone(), grant.name.clone()));
        Ok((cluster, Place::Connection(&grant.name)))
    }

    async fn kubeconfig(&self, secret: &SecretKey) -> Result<Remote> {
        Remote::from_kubeconfig(&self.secret(secret).await?).map_err(|cause| unusable(secret, &cause))
    }

    async fn endpoint(&self, endpoint: &abi::Endpoint) -> Result<Remote> {
        let EndpointOptions { proxy_url, proxy_headers, insecure_skip_tls_verify } =
            options(endpoint.options.as_deref())?;
        let mut remote = Remote::new(&endpoint.url)?;
        (remote.proxy_headers, remote.skips_tls_checks) = (proxy_headers, insecure_skip_tls_verify);
        proxy_url.map(|url| remote.set_proxy(&url)).transpose()?;
        remote.set_token(&self.secret(&endpoint.token).await?).map_err(|cause| unusable(&endpoint.token, &cause))?;
        if let Some(ca) = &endpoint.ca {
            remote.ca = Some(self.secret(ca).await?).filter(|pem| !pem.is_empty());
        }
        Ok(remote)
    }

    /// A tracked read, so the key runs again when the credential changes or appears.
    async fn secret(&self, at: &SecretKey) -> Result<Vec<u8>> {
        let (local, SecretKey { namespace, name, key }) = (self.services.host.clusters.local(), at);
        let secrets = local.resolve(&Kind::new("v1", "Secret"), Some(&self.reads)).await?;
        secrets.check_address(Some(namespace), Some(name), false).map_err(|cause| unusable(at, &cause))?;
        let cache = local.cache(&secrets, Scope::new(Some(namespace), Some(name)), &self.services.watch_quota)?;
        local.settle(&cache).await;
        let paths = Paths::parse(&[format!("/data/{}", key.replace('~', "~0").replace('/', "~1"))])?;
        let found = cache.read(Target::One(ObjectKey::new(Some(namespace), name)), Some(paths.clone()), &self.reads)?;
        let missing = |what: &str| Error::BadConnection(format!("the Secret {namespace}/{name} {what}"));
        let secret = found.first().ok_or_else(|| missing("does not exist"))?.select(&paths);
        let secret: Value = serde_json::from_str(&secret).unwrap_or_default();
        let value = secret["data"][key].as_str().and_then(|encoded| STANDARD.decode(encoded).ok());
        value.ok_or_else(|| missing(&format!("has no key {key}")))
    }
}

fn unusable(SecretKey { namespace, name, key }: &SecretKey, cause: &Error) -> Error {
    Error::BadConnection(format!("cannot use key {key} of the Secret {namespace}/{name}: {cause}"))
}

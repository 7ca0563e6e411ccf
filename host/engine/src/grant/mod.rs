//! What a module may do. Nothing is allowed by default.

pub(crate) mod http;

use std::fmt;

use anyhow::{Context, ensure};
use wasmfleet_clusters::{Error, Remote};
use wasmfleet_sandbox::abi::SecretKey;

use crate::api::{self, Action, Bound, Connection, HttpRule, Place, Rule};

const MAX_RULES: usize = 4096;
const MAX_CONNECTIONS: usize = 256;
/// Each rule counts as its groups times its resources, namespaces, names and verbs.
const MAX_ACTIONS: usize = 1_000_000;

/// Checks each entry, and that every connection that a rule names is there.
pub(crate) fn validate(rules: &[Rule], connections: &[Connection]) -> anyhow::Result<()> {
    ensure!(rules.len() <= MAX_RULES, "there may be {MAX_RULES} permissions");
    ensure!(connections.len() <= MAX_CONNECTIONS, "there may be {MAX_CONNECTIONS} connections");
    let accesses: Vec<_> = connections.iter().map(Connection::secret_access).collect();
    let actions = rules.iter().chain(&accesses).map(Rule::action_count).fold(0, usize::saturating_add);
    ensure!(actions <= MAX_ACTIONS, "the permissions may come to {MAX_ACTIONS} single actions");
    for (index, connection) in connections.iter().enumerate() {
        connection.validate().with_context(|| format!("connections[{index}]"))?;
        let name = &connection.name;
        ensure!(connections[..index].iter().all(|other| other.name != *name), "two connections are named {name}");
    }
    for (index, rule) in rules.iter().enumerate() {
        rule.validate().with_context(|| format!("permissions[{index}]"))?;
        if let Some(name) = &rule.connection {
            let known = connections.iter().any(|connection| connection.name == *name);
            ensure!(known, "permissions[{index}] names the connection {name}, which is not among the connections");
        }
    }
    Ok(())
}

/// What a guest needs for one call to the host.
#[derive(Clone, Copy)]
pub(crate) enum Permission<'a> {
    Action(Action<'a>),
    /// A list that only a wildcard covers may run, and [`Grant::shows`] then leaves out the host's own objects.
    List(Action<'a>),
    Probe(Place<'a>, &'a str),
    Consult(&'a str),
}

impl From<Permission<'_>> for Rule {
    fn from(permission: Permission) -> Self {
        match permission {
            Permission::Action(action) | Permission::List(action) => action.into(),
            Permission::Probe(place, path) => Self::to_probe(place, path),
            Permission::Consult(point) => Self::to_consult(point),
        }
    }
}

pub(crate) struct Grant {
    rules: Vec<Rule>,
    connections: Vec<Connection>,
    http: Vec<HttpRule>,
    host_namespace: String,
    /// Where the host's Leases are, if that is elsewhere.
    lease_namespace: Option<String>,
    /// A further grant that has to allow each thing too.
    within: Option<Box<Self>>,
}

impl Grant {
    pub fn new(rules: &[Rule], connections: &[Connection], host_namespace: &str) -> anyhow::Result<Self> {
        validate(rules, connections)?;
        Ok(Self {
            rules: rules.to_vec(),
            connections: connections.to_vec(),
            http: Vec::new(),
            host_namespace: host_namespace.into(),
            lease_namespace: None,
            within: None,
        })
    }

    pub fn with_leases_in(self, lease_namespace: Option<String>) -> Self {
        Self { lease_namespace, ..self }
    }

    pub fn within(self, bound: &Bound) -> Self {
        let Bound { connections, permissions, http } = bound.clone();
        let within = Self {
            rules: permissions,
            connections,
            http,
            host_namespace: self.host_namespace.clone(),
            lease_namespace: self.lease_namespace.clone(),
            within: None,
        };
        Self { within: Some(Box::new(within)), ..self }
    }

    fn has_rule(&self, fits: &dyn Fn(&Rule) -> bool) -> bool {
        self.rules.iter().any(fits) && self.within.as_ref().is_none_or(|outer| outer.has_rule(fits))
    }

    /// The first connection grant that covers these Secrets and reaches that far.
    pub fn connection_to(&self, secrets: &[&SecretKey], remote: &Remote) -> Result<&Connection, Error> {
        if let Some(outer) = &self.within {
            outer.connection_to(secrets, remote)?;
        }
        let grants = self.connections_for(secrets)?;
        let grant = grants.iter().find(|grant| grant.check_reach(remote).is_ok()).unwrap_or(&grants[0]);
        grant.check_reach(remote).map(|()| *grant)
    }

    /// The connection grants under which the host may read all these Secret keys. Never empty.
    pub fn connections_for(&self, secrets: &[&SecretKey]) -> Result<Vec<&Connection>, Error> {
        if let Some(outer) = &self.within {
            outer.connections_for(secrets)?;
        }
        let reads_all =
            |connection: &&Connection| secrets.iter().all(|key| connection.reads(key, &self.host_namespace));
        let found: Vec<_> = self.connections.iter().filter(reads_all).collect();
        if found.is_empty() {
            let keys: Vec<_> =
                secrets.iter().map(|at| format!("key {} of the Secret {}/{}", at.key, at.namespace, at.name)).collect();
            return Err(Error::Denied(format!("none of the Module's connections may use {}", keys.join(" with "))));
        }
        Ok(found)
    }

    /// The host's own objects, through which a guest could widen its grant.
    fn is_reserved(&self, action: &Action) -> bool {
        let in_own_namespace = action.place == Place::Local && action.namespace == Some(&self.host_namespace);
        let changes_own_crd = (action.group, action.resource) == ("apiextensions.k8s.io", "customresourcedefinitions")
            && !matches!(action.verb, "get" | "list")
            && action.name.and_then(|name| name.split_once('.')).is_some_and(|(_, group)| group == api::GROUP);
        let is_own_lease = action.place == Place::Local
            && (action.group, action.resource) == ("coordination.k8s.io", "leases")
            && self.lease_namespace.as_deref().is_some_and(|namespace| action.namespace == Some(namespace));
        action.group == api::GROUP || is_own_lease || changes_own_crd || (in_own_namespace && action.is_sensitive())
    }

    fn covers(&self, action: &Action) -> bool {
        self.has_rule(&|rule| rule.covers(action))
    }

    pub fn allows(&self, action: &Action) -> bool {
        let reserved = self.is_reserved(action);
        self.has_rule(&|rule| rule.covers(action) && (!reserved || rule.spells_out(action)))
    }

    pub fn check(&self, permission: Permission) -> Result<(), Error> {
        match permission {
            Permission::Action(action) if self.allows(&action) => Ok(()),
            Permission::Action(action) if self.covers(&action) => {
                Err(denied(format_args!("{action}, since no wildcard covers the host's own objects")))
            }
            Permission::List(list) if self.covers(&list) => Ok(()),
            Permission::Action(action) | Permission::List(action) => Err(denied(action)),
            Permission::Probe(place, path) => self.check_probe(place, path),
            Permission::Consult(point) if self.has_rule(&|rule| rule.covers_point(point)) => Ok(()),
            Permission::Consult(point) => Err(denied(format_args!("consult {point}"))),
        }
    }

    pub fn shows(&self, list: &Action, namespace: Option<&str>) -> bool {
        let there = Action { namespace, ..*list };
        !self.is_reserved(&there) || self.allows(&there)
    }

    /// Whether one watch may serve this read along with the others in its namespace. On another cluster, a watch covers
    /// no more than the read.
    pub fn may_watch_all_names(&self, read: &Action) -> bool {
        read.place == Place::Local && self.covers(&Action { name: None, ..*read })
    }

    pub fn may_watch_all_namespaces(&self, read: &Action) -> bool {
        self.may_watch_all_names(&Action { namespace: None, ..*read })
    }

    /// Discovery shows no objects, so any rule for the cluster allows it.
    pub fn check_place(&self, place: Place) -> Result<(), Error> {
        if self.has_rule(&|rule| rule.place() == place) {
            Ok(())
        } else {
            Err(denied(format_args!("do anything{place}")))
        }
    }

    fn check_probe(&self, place: Place, path: &str) -> Result<(), Error> {
        let parts: Vec<_> = path.strip_prefix('/').unwrap_or_default().split('/').collect();
        if !parts.iter().all(|part| is_plain_segment(part)) || matches!(parts[0], "api" | "apis") {
            return Err(Error::Invalid(format!("{path:?} is not a plain non-resource path, such as /version")));
        }
        if !self.has_rule(&|rule| rule.covers_path(place, path)) {
            return Err(denied(format_args!("get {path}{place}")));
        }
        Ok(())
    }
}

fn is_plain_segment(part: &str) -> bool {
    !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// A probe's path is added to that of the URL which the guest chose, so that must not lead into the API either.
pub(crate) fn check_probe_base(url: &str) -> Result<(), Error> {
    let parts: Vec<_> = url.trim().trim_end_matches('/').split('/').skip(3).collect();
    // This is how aggregated APIs lead to the root of another cluster.
    let outside = match parts[..] {
        [ref before @ .., "apis", _, _, "clusters", _, "proxy"] => before,
        ref all => all,
    };
    if parts.iter().all(|part| is_plain_segment(part)) && !outside.iter().any(|part| matches!(*part, "api" | "apis")) {
        Ok(())
    } else {
        Err(Error::Invalid("an endpoint whose URL leads into the API cannot be probed".into()))
    }
}

fn denied(what: impl fmt::Display) -> Error {
    Error::Denied(format!("the Module's permissions do not allow it to {what}"))
}

#[cfg(test)]
mod tests;

//! What a module may do. Nothing is allowed by default.

use std::fmt;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use wasmfleet_clusters::{Error, Resource, Scope};

use crate::api;

const VERBS: [&str; 10] = ["get", "list", "watch", "create", "update", "patch", "delete", "bind", "escalate", "*"];

/// One entry of a Module's `permissions`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub non_resource_urls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub points: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verbs: Vec<String>,
}

/// The cluster that a call goes to, as rules name it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place<'a> {
    Local,
    Named(&'a str),
}

impl<'a> Place<'a> {
    pub fn of(cluster: Option<&'a str>) -> Self {
        cluster.map_or(Self::Local, Self::Named)
    }
}

impl fmt::Display for Place<'_> {
    /// Ends a sentence, so the usual case is left unsaid.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => Ok(()),
            Self::Named(name) => write!(f, " on cluster {name}"),
        }
    }
}

/// One thing that a guest asks to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Action<'a> {
    pub place: Place<'a>,
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl<'a> Action<'a> {
    pub fn new(place: Place<'a>, verb: &'a str, resource: &'a Resource, namespace: Option<&'a str>) -> Self {
        Self {
            place,
            verb,
            group: resource.kind.group(),
            resource: &resource.plural,
            subresource: None,
            namespace,
            name: None,
        }
    }
}

impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        let group = Some(self.group).filter(|group| !group.is_empty());
        for (lead, part) in
            [(".", group), ("/", self.subresource), (" named ", self.name), (" in namespace ", self.namespace)]
        {
            if let Some(part) = part {
                write!(f, "{lead}{part}")?;
            }
        }
        self.place.fmt(f)
    }
}

fn names(list: &[String], wanted: &str) -> bool {
    list.iter().any(|item| item == wanted)
}

fn matches(list: &[String], wanted: &str) -> bool {
    names(list, wanted) || names(list, "*")
}

/// An empty list leaves the field open. Any other needs it given, and listed.
fn within(list: &[String], wanted: Option<&str>) -> bool {
    list.is_empty() || wanted.is_some_and(|wanted| names(list, wanted))
}

impl Rule {
    pub(crate) fn place(&self) -> Place<'_> {
        Place::of(self.cluster.as_deref())
    }

    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        let subjects =
            [&self.resources, &self.non_resource_urls, &self.points].iter().filter(|list| !list.is_empty()).count();
        ensure!(subjects == 1, "a rule needs exactly one of resources, nonResourceURLs and points");
        ensure!(
            self.resources.is_empty() == self.api_groups.is_empty(),
            "resources and apiGroups go together; the core group is \"\""
        );
        ensure!(!self.points.is_empty() || !self.verbs.is_empty(), "the rule has no verbs");
        if let Some(verb) = self.verbs.iter().find(|verb| !VERBS.contains(&verb.as_str())) {
            anyhow::bail!("{verb:?} is not one of the verbs {}", VERBS.join(", "));
        }
        Ok(())
    }

    fn covers(&self, action: &Action) -> bool {
        let resource = match action.subresource {
            Some(sub) => {
                matches(&self.resources, &format!("{}/{sub}", action.resource))
                    || names(&self.resources, &format!("*/{sub}"))
            }
            None => matches(&self.resources, action.resource),
        };
        resource
            && self.place() == action.place
            && matches(&self.verbs, action.verb)
            && matches(&self.api_groups, action.group)
            && within(&self.namespaces, action.namespace)
            && within(&self.resource_names, action.name)
    }

    /// Whether the rule names the action's objects with no wildcard, which the host's own objects need.
    fn spells_out(&self, action: &Action) -> bool {
        let resource = action.subresource.map_or(action.resource.into(), |sub| format!("{}/{sub}", action.resource));
        names(&self.api_groups, action.group)
            && names(&self.resources, &resource)
            && (action.namespace.is_none() || !self.namespaces.is_empty())
    }

    /// Every single action that the rule allows, wildcards left as they are.
    pub(crate) fn actions(&self) -> Vec<Action<'_>> {
        fn or_all(list: &[String]) -> Vec<Option<&str>> {
            if list.is_empty() { vec![None] } else { list.iter().map(|item| Some(item.as_str())).collect() }
        }
        let mut actions = Vec::new();
        for (group, resource) in
            self.api_groups.iter().flat_map(|group| self.resources.iter().map(move |resource| (group, resource)))
        {
            let (resource, subresource) =
                resource.split_once('/').map_or((resource.as_str(), None), |(main, sub)| (main, Some(sub)));
            for (namespace, name) in or_all(&self.namespaces)
                .into_iter()
                .flat_map(|ns| or_all(&self.resource_names).into_iter().map(move |name| (ns, name)))
            {
                let place = self.place();
                actions.extend(self.verbs.iter().map(|verb| Action {
                    place,
                    verb,
                    group,
                    resource,
                    subresource,
                    namespace,
                    name,
                }));
            }
        }
        actions
    }

    /// Whether `rules` already allow all that this rule does.
    pub fn is_covered_by(&self, rules: &[Self]) -> bool {
        // The host's namespace is not known here, so a rule that spells out a namespace must be matched in kind.
        let may_be_reserved =
            |action: &Action| action.group == api::GROUP || (is_secret_or_lease(action) && action.namespace.is_some());
        let allowed = |action: &Action| {
            rules.iter().any(|rule| {
                rule.covers(action) && (!may_be_reserved(action) || rule.spells_out(action) || !self.spells_out(action))
            })
        };
        self.actions().iter().all(allowed)
            && self.non_resource_urls.iter().all(|path| rules.iter().any(|rule| rule.covers_path(self.place(), path)))
            && self.points.iter().all(|point| rules.iter().any(|rule| matches(&rule.points, point)))
    }

    fn covers_path(&self, place: Place, path: &str) -> bool {
        let fits =
            |pattern: &String| pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix));
        self.place() == place && matches(&self.verbs, "get") && self.non_resource_urls.iter().any(fits)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.points.is_empty() {
            return write!(f, "consult {}", self.points.join(", "));
        }
        write!(f, "{}: {}{}", self.verbs.join(", "), self.resources.join(", "), self.non_resource_urls.join(", "))?;
        let groups: Vec<_> =
            self.api_groups.iter().map(|group| if group.is_empty() { "core" } else { group }).collect();
        for (lead, list, end) in [
            (" (", groups.join(", "), ")"),
            (" named ", self.resource_names.join(", "), ""),
            (" in namespace ", self.namespaces.join(", "), ""),
        ] {
            if !list.is_empty() {
                write!(f, "{lead}{list}{end}")?;
            }
        }
        self.place().fmt(f)
    }
}

fn is_secret_or_lease(action: &Action) -> bool {
    matches!((action.group, action.resource), ("", "secrets") | ("coordination.k8s.io", "leases"))
}

pub(crate) struct Grant {
    rules: Vec<Rule>,
    host_namespace: String,
}

impl Grant {
    pub fn new(rules: &[Rule], host_namespace: &str) -> anyhow::Result<Self> {
        for (index, rule) in rules.iter().enumerate() {
            rule.validate().with_context(|| format!("permissions[{index}]"))?;
        }
        Ok(Self { rules: rules.to_vec(), host_namespace: host_namespace.into() })
    }

    /// The host's own objects, through which a guest could widen its grant.
    fn is_reserved(&self, action: &Action) -> bool {
        let in_own_namespace = action.place == Place::Local && action.namespace == Some(&self.host_namespace);
        let changes_own_crd = (action.group, action.resource) == ("apiextensions.k8s.io", "customresourcedefinitions")
            && !matches!(action.verb, "get" | "list")
            && action.name.and_then(|name| name.split_once('.')).is_some_and(|(_, group)| group == api::GROUP);
        action.group == api::GROUP || changes_own_crd || (in_own_namespace && is_secret_or_lease(action))
    }

    fn covers(&self, action: &Action) -> bool {
        self.rules.iter().any(|rule| rule.covers(action))
    }

    pub fn allows(&self, action: &Action) -> bool {
        let reserved = self.is_reserved(action);
        self.rules.iter().any(|rule| rule.covers(action) && (!reserved || rule.spells_out(action)))
    }

    pub fn check(&self, action: &Action) -> Result<(), Error> {
        match self.allows(action) {
            true => Ok(()),
            false if self.covers(action) => {
                Err(denied(format_args!("{action}, since no wildcard covers the host's own objects")))
            }
            false => Err(denied(action)),
        }
    }

    /// A list that only a wildcard covers may run, and [`Self::shows`] then leaves out the host's own objects.
    pub fn check_list(&self, list: &Action) -> Result<(), Error> {
        if self.covers(list) { Ok(()) } else { Err(denied(list)) }
    }

    pub fn shows(&self, list: &Action, namespace: Option<&str>) -> bool {
        let there = Action { namespace, ..*list };
        !self.is_reserved(&there) || self.allows(&there)
    }

    /// How much to watch for a read: as much as is granted, so that one watch serves many reads. On another cluster,
    /// and for one Secret, no more than the read.
    pub fn watch_scope(&self, read: &Action) -> Scope {
        let one_secret = (read.group, read.resource) == ("", "secrets") && read.name.is_some();
        let wider = [None, read.namespace].into_iter().filter(|_| read.place == Place::Local && !one_secret);
        let mut granted = wider.filter(|namespace| self.covers(&Action { namespace: *namespace, name: None, ..*read }));
        granted.next().map_or_else(|| Scope::new(read.namespace, read.name), |namespace| Scope::new(namespace, None))
    }

    /// Discovery shows no objects, so any rule for the cluster allows it.
    pub fn check_place(&self, place: Place) -> Result<(), Error> {
        if self.rules.iter().any(|rule| rule.place() == place) {
            Ok(())
        } else {
            Err(denied(format_args!("do anything{place}")))
        }
    }

    pub fn check_probe(&self, place: Place, path: &str) -> Result<(), Error> {
        let plain = |part: &str| {
            !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let parts: Vec<_> = path.strip_prefix('/').unwrap_or_default().split('/').collect();
        if !parts.iter().all(|part| plain(part)) || matches!(parts[0], "api" | "apis") {
            return Err(Error::Invalid(format!("{path:?} is not a plain non-resource path, such as /version")));
        }
        if self.rules.iter().any(|rule| rule.covers_path(place, path)) {
            Ok(())
        } else {
            Err(denied(format_args!("get {path}{place}")))
        }
    }

    pub fn check_point(&self, point: &str) -> Result<(), Error> {
        if self.rules.iter().any(|rule| matches(&rule.points, point)) {
            Ok(())
        } else {
            Err(denied(format_args!("consult {point}")))
        }
    }
}

fn denied(what: impl fmt::Display) -> Error {
    Error::Denied(format!("the Module's permissions do not allow it to {what}"))
}

#[cfg(test)]
mod tests;

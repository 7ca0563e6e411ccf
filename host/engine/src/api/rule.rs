//! One entry of a Module's `permissions`.

use std::fmt;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::namespaces::check_namespaces;
use super::{Action, GROUP, Place};

const VERBS: [&str; 10] = ["get", "list", "watch", "create", "update", "patch", "delete", "bind", "escalate", "*"];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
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

pub(super) fn names(list: &[String], wanted: &str) -> bool {
    list.iter().any(|item| item == wanted)
}

pub(super) fn matches(list: &[String], wanted: &str) -> bool {
    names(list, wanted) || names(list, "*")
}

/// An empty list matches anything. Otherwise the value has to be given, and to be in the list.
pub(super) fn within(list: &[String], wanted: Option<&str>) -> bool {
    list.is_empty() || wanted.is_some_and(|wanted| names(list, wanted))
}

impl Rule {
    fn at(place: Place) -> Self {
        match place {
            Place::Local => Self::default(),
            Place::Named(name) => Self { cluster: Some(name.into()), ..Self::default() },
            Place::Connection(name) => Self { connection: Some(name.into()), ..Self::default() },
        }
    }

    pub(crate) fn to_probe(place: Place, path: &str) -> Self {
        Self { non_resource_urls: vec![path.into()], verbs: vec!["get".into()], ..Self::at(place) }
    }

    pub(crate) fn to_consult(point: &str) -> Self {
        Self { points: vec![point.into()], ..Self::default() }
    }

    /// A rule for each single thing that this one allows.
    pub fn parts(&self) -> Vec<Self> {
        let probes = self.non_resource_urls.iter().map(|path| Self::to_probe(self.place(), path));
        let points = self.points.iter().map(|point| Self::to_consult(point));
        self.actions().into_iter().map(Self::from).chain(probes).chain(points).collect()
    }

    pub(crate) fn place(&self) -> Place<'_> {
        self.connection.as_deref().map_or(Place::of(self.cluster.as_deref()), Place::Connection)
    }

    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            self.cluster.is_none() || self.connection.is_none(),
            "a rule names a cluster or a connection, not both"
        );
        let is_blank = self.cluster.iter().chain(&self.connection).any(String::is_empty);
        ensure!(!is_blank, "its cluster or connection is empty; leave it out to mean the host's own cluster");
        check_namespaces(&self.namespaces)?;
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

    pub(crate) fn covers(&self, action: &Action) -> bool {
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
    pub(crate) fn spells_out(&self, action: &Action) -> bool {
        let resource = action.subresource.map_or(action.resource.into(), |sub| format!("{}/{sub}", action.resource));
        names(&self.api_groups, action.group)
            && names(&self.resources, &resource)
            && (action.namespace.is_none() || !self.namespaces.is_empty())
    }

    pub(crate) fn action_count(&self) -> usize {
        let lists = [&self.api_groups, &self.resources, &self.namespaces, &self.resource_names, &self.verbs];
        lists.iter().map(|list| list.len().max(1)).fold(1, usize::saturating_mul)
    }

    /// Every single action that the rule allows, wildcards left as they are.
    pub(crate) fn actions(&self) -> Vec<Action<'_>> {
        fn or_all(list: &[String]) -> Vec<Option<&str>> {
            if list.is_empty() { vec![None] } else { list.iter().map(|item| Some(item.as_str())).collect() }
        }
        let mut actions = Vec::new();
        let place = self.place();
        for group in &self.api_groups {
            for resource in &self.resources {
                let (resource, subresource) = match resource.split_once('/') {
                    Some((resource, subresource)) => (resource, Some(subresource)),
                    None => (resource.as_str(), None),
                };
                for namespace in or_all(&self.namespaces) {
                    for name in or_all(&self.resource_names) {
                        let action = Action { place, verb: "", group, resource, subresource, namespace, name };
                        actions.extend(self.verbs.iter().map(|verb| Action { verb, ..action }));
                    }
                }
            }
        }
        actions
    }

    /// Whether this rule has a part in allowing that single thing.
    pub fn includes(&self, asked: &Self) -> bool {
        let actions = asked.actions();
        if actions.is_empty() {
            asked.is_covered_by(std::slice::from_ref(self))
        } else {
            actions.iter().all(|action| self.covers(action))
        }
    }

    /// Whether `rules` already allow all that this rule does.
    pub fn is_covered_by(&self, rules: &[Self]) -> bool {
        // The host's namespace is not known here, so what this rule spells out, `rules` have to spell out too.
        let may_be_reserved =
            |action: &Action| action.group == GROUP || (action.is_sensitive() && action.namespace.is_some());
        let allowed = |action: &Action| {
            rules.iter().any(|rule| {
                rule.covers(action) && (!may_be_reserved(action) || rule.spells_out(action) || !self.spells_out(action))
            })
        };
        self.actions().iter().all(allowed)
            && self.non_resource_urls.iter().all(|path| rules.iter().any(|rule| rule.covers_path(self.place(), path)))
            && self.points.iter().all(|point| rules.iter().any(|rule| rule.covers_point(point)))
    }

    pub(crate) fn covers_point(&self, point: &str) -> bool {
        matches(&self.points, point)
    }

    pub(crate) fn covers_path(&self, place: Place, path: &str) -> bool {
        let fits =
            |pattern: &String| pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix));
        self.place() == place && matches(&self.verbs, "get") && self.non_resource_urls.iter().any(fits)
    }
}

impl From<Action<'_>> for Rule {
    fn from(Action { place, verb, group, resource, subresource, namespace, name }: Action) -> Self {
        Self {
            namespaces: namespace.into_iter().map(Into::into).collect(),
            api_groups: vec![group.into()],
            resources: vec![subresource.map_or(resource.into(), |subresource| format!("{resource}/{subresource}"))],
            resource_names: name.into_iter().map(Into::into).collect(),
            verbs: vec![verb.into()],
            ..Self::at(place)
        }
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

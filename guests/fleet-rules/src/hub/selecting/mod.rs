//! Reading the hub for the objects that a placement selects.

mod confirming;
mod evaluating;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Cluster, Context, Error, Result};

use self::evaluating::Source;
use super::authorship::Authors;
use super::exclusions::Exclusions;
use super::mistakes::Term;
use super::selection::Selection;
use super::selector::{ResourceSelector, SelectionScope};
use crate::json::{is_deleting, text};
use crate::{ResourceId, V1BETA1};

/// Their names have to fit the 64 KiB of a read's options.
const NAMESPACES_IN_A_READ: usize = 900;

/// Where the two APIs select differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    V1alpha1,
    /// A hub that runs workloads keeps their claims.
    V1beta1 {
        runs_workloads: bool,
    },
}

/// What a placement asks for.
pub struct Query<'a> {
    pub rules: Rules,
    pub exclusions: &'a Exclusions,
    pub selectors: &'a [ResourceSelector],
    /// Set if the placement itself is namespaced.
    pub namespace: Option<&'a str>,
    /// What is placed so far. A generated object in there stays selected, so that a takeover deletes nothing.
    pub listed: &'a [ResourceId],
    /// Members may hold objects that `listed` lacks.
    pub has_lost_its_record: bool,
}

/// Its terminal errors say that the query is invalid. Any other says only that the hub cannot tell now.
pub struct Selecting<'a> {
    query: Query<'a>,
    authors: &'a Authors,
    source: Source,
    listed: BTreeSet<[&'a str; 4]>,
    /// The live answers so far, since every member's Work asks about the same objects.
    confirmed: RefCell<BTreeMap<ResourceId, Result<bool>>>,
}

fn invalid(cause: String) -> Error {
    Error::new(cause).terminal()
}

impl<'a> Selecting<'a> {
    pub fn new(query: Query<'a>, authors: &'a Authors) -> Self {
        let listed = query.listed.iter().map(ResourceId::identity).collect();
        Self { query, authors, source: Source::Cache, listed, confirmed: RefCell::default() }
    }

    /// Has [`Self::select`] ask the API server, so that it sees an edit that was made a moment ago.
    pub fn live(self) -> Self {
        Self { source: Source::Server, ..self }
    }

    fn api(&self, api_version: &str, kind: &str) -> Api<Value> {
        let api = Api::untyped(api_version, kind);
        if self.source == Source::Server { api.live() } else { api }
    }

    /// Selects the objects with tracked reads from the cache.
    pub fn select(&self) -> Result<Selection> {
        let mut selection = Selection::default();
        let mut named = BTreeMap::new();
        for (index, selector) in self.query.selectors.iter().enumerate() {
            let place = format!("resourceSelectors[{index}]");
            let is_enabled = self.is_enabled(selector);
            let objects = if is_enabled { self.selected_by(selector).context(&place)? } else { Vec::new() };
            let what = if is_enabled {
                selector.describe()
            } else {
                format!("{}, a kind that is never placed", selector.kind)
            };
            let mismatch = objects.is_empty().then(|| format!("{place} ({what}) matches nothing"));
            selection.terms.push(Term::new(&json!(selector), mismatch));
            for object in objects {
                let id = ResourceId::of(&object);
                if selector.namespace_scope() == Some(SelectionScope::NamespaceWithResources) {
                    selection.whole_namespaces.insert(id.name.clone());
                }
                if named.insert(id.identity().map(String::from), object).is_some() {
                    return Err(invalid(format!("{place} selects {id}, as an earlier one does")));
                }
            }
        }
        for object in named.values() {
            let id = ResourceId::of(object);
            let is_placed = |owner: &ResourceId| Ok(named.contains_key(&owner.identity().map(String::from)));
            if let Some(evaluation) = self.evaluate(&id, object.clone(), self.source, is_placed)? {
                selection.add(id, evaluation);
            }
        }
        if !selection.whole_namespaces.is_empty() {
            self.add_contents(&mut selection)?;
        }
        Ok(selection)
    }

    /// The namespace in which selectors of namespaced kinds look, if the placement may have any.
    fn home(&self) -> Option<&str> {
        let is_home = |selector: &&ResourceSelector| {
            selector.namespace_scope() == Some(SelectionScope::NamespaceWithResourceSelectors)
        };
        self.query.namespace.or_else(|| Some(self.query.selectors.iter().find(is_home)?.name.as_str()))
    }

    fn is_enabled(&self, selector: &ResourceSelector) -> bool {
        !self.skips_kind(&selector.api_version(), &selector.kind)
    }

    fn skips_kind(&self, api_version: &str, kind: &str) -> bool {
        let foreign_group = match self.query.rules {
            // Envelopes mean nothing to this API's members.
            Rules::V1alpha1 => V1BETA1.works.group(),
            Rules::V1beta1 { .. } => "wasmfleet.dev",
        };
        crate::split_api_version(api_version).0 == foreign_group || self.query.exclusions.skips_kind(api_version, kind)
    }

    fn selected_by(&self, selector: &ResourceSelector) -> Result<Vec<Value>> {
        let api = self.api_of(selector)?;
        let scope = selector.namespace_scope();
        if scope.is_some() && !selector.name.is_empty() {
            self.query.exclusions.check_namespace(&selector.name)?;
        }
        let mut objects = match selector.name.as_str() {
            "" => api.list(&selector.labels()?.to_string())?,
            name => api.get(name)?.into_iter().collect(),
        };
        objects.retain(|object| !is_deleting(object));
        if scope.is_some() {
            for namespace in &objects {
                self.query.exclusions.check_namespace(text(&namespace["metadata"]["name"]))?;
            }
        }
        if scope == Some(SelectionScope::NamespaceWithResourceSelectors) && objects.is_empty() {
            // KubeFleet's tests look for these words.
            let rule =
                "NamespaceWithResourceSelectors mode requires exactly one namespace, but no namespaces were selected";
            return Err(invalid(format!("{rule}: {} is missing or terminating", selector.name)));
        }
        Ok(objects)
    }

    fn api_of(&self, selector: &ResourceSelector) -> Result<Api<Value>> {
        let (api_version, kind) = (selector.api_version(), &selector.kind);
        let served = match Cluster::Local.resolve(&api_version, kind) {
            Err(error) if error.is_unknown_kind() => return Err(error.terminal()),
            served => served?,
        };
        let api = self.api(&api_version, kind);
        if served.namespaced {
            let other_way = if let Rules::V1alpha1 = self.query.rules { "" } else { ", or use a ResourcePlacement" };
            let home =
                self.home().ok_or_else(|| invalid(format!("{kind} is namespaced; select its Namespace{other_way}")))?;
            Ok(api.within(Some(home)))
        } else if self.query.namespace.is_some() {
            Err(invalid(format!("{kind} is cluster-scoped; place it with a ClusterResourcePlacement")))
        } else if !served.preferred {
            Err(invalid(format!("{api_version} is not the hub's preferred version of {kind}")))
        } else {
            Ok(api)
        }
    }

    fn add_contents(&self, selection: &mut Selection) -> Result<()> {
        let namespaces = Vec::from_iter(selection.whole_namespaces.clone());
        let discovery = Cluster::Local.discover()?;
        for group in discovery.failed_groups.iter().filter(|group| !self.query.exclusions.skips_group(group)) {
            if self.query.has_lost_its_record {
                let cause = format!("the API group {group} does not answer, and members may hold objects of it");
                return Err(Error::new(cause));
            }
            selection.warnings.push(format!("the API group {group} does not answer, so no new object of it is placed"));
        }
        for served in discovery.resources {
            let (api_version, kind) = (&served.kind.api_version, &served.kind.kind);
            let watchable = ["list", "watch"].iter().all(|needed| served.verbs.iter().any(|verb| verb == needed));
            if !served.namespaced || !served.preferred || !watchable || self.skips_kind(api_version, kind) {
                continue;
            }
            let mut objects = Vec::new();
            for some in namespaces.chunks(NAMESPACES_IN_A_READ) {
                let api = match some {
                    [only] => self.api(api_version, kind).within(Some(only)),
                    _ => self.api(api_version, kind).within_each(some.iter().map(String::as_str)),
                };
                // One object that cannot be converted fails its kind's watch in every namespace, but only its own list.
                objects.extend(match api.list("") {
                    Err(error) if error.to_string().contains("conversion webhook") => {
                        selection.needs_polling = true;
                        api.live().list("").map_err(|_| error)?
                    }
                    listed => listed?,
                });
            }
            for object in objects {
                let id = ResourceId::of(&object);
                // An owner in the same namespace goes by its kind, since the cache may not show it yet.
                let is_placed = |owner: &ResourceId| Ok(owner.namespace().is_some() || selection.places(owner));
                if let Some(evaluation) = self.evaluate(&id, object, self.source, is_placed)? {
                    selection.add(id, evaluation);
                }
            }
        }
        Ok(())
    }
}

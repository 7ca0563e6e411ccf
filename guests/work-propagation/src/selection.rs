//! Which objects a placement selects.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use fleet_api::{APPLIED, ClusterResourcePlacement, ResourceId, ResourceSelector};
use serde_json::Value;
use wasmfleet_sdk::{Api, Cluster, Context, Error, Metadata, Result, Selector, conditions};

use crate::exclusions::Exclusions;
use crate::manifest;

/// In the order in which they are applied.
#[derive(Default)]
pub struct Selection {
    pub ids: Vec<ResourceId>,
    pub manifests: Vec<Value>,
}

pub struct Selecting<'a> {
    exclusions: &'a Exclusions,
    placement: &'a ClusterResourcePlacement,
    /// What the status lists. A generated object in there stays selected, so that a takeover deletes nothing.
    listed: BTreeSet<[&'a str; 4]>,
    /// By namespace, the names of the claims that exist and that no controller made.
    users_claims: RefCell<BTreeMap<String, BTreeSet<String>>>,
}

impl<'a> Selecting<'a> {
    pub fn new(exclusions: &'a Exclusions, placement: &'a ClusterResourcePlacement) -> Self {
        Self {
            exclusions,
            placement,
            users_claims: RefCell::default(),
            listed: placement.status.selected_resources.iter().map(ResourceId::identity).collect(),
        }
    }

    /// From the cache, tracked.
    pub fn select(&self) -> Result<Selection> {
        let mut selected = BTreeMap::new();
        for (index, selector) in self.selectors() {
            for object in self.selected_by(selector).context(format_args!("resourceSelectors[{index}]"))? {
                let id = ResourceId::of(&object);
                if let Some((twice, _)) = selected.insert(manifest::order(&id), (id, manifest::clean(object))) {
                    return Err(Error::new(format!(
                        "resourceSelectors[{index}] selects {twice}, as an earlier one does"
                    )));
                }
            }
        }
        let (ids, manifests) = selected.into_values().unzip();
        Ok(Selection { ids, manifests })
    }

    /// Fails unless the API server agrees that none of these objects is selected. Members delete whatever leaves a
    /// Work, and an object can be missing from a selection because a cache lags or its API group does not answer.
    pub fn confirm_unselected(&self, dropped: &BTreeSet<ResourceId>) -> Result<()> {
        let mut namespaces = BTreeMap::new();
        for id in dropped.iter().filter(|id| !id.name.is_empty()) {
            let selected = self
                .is_selected_live(id, &mut namespaces)
                .context(format_args!("cannot confirm that {id} is no longer selected"))?;
            if selected {
                return Err(Error::new(format!("{id} is still selected, though the cache does not show it")));
            }
        }
        Ok(())
    }

    fn selectors(&self) -> impl Iterator<Item = (usize, &ResourceSelector)> {
        let enabled = |selector: &ResourceSelector| !self.exclusions.skips_kind(&api_version(selector), &selector.kind);
        self.placement.spec.resource_selectors.iter().enumerate().filter(move |(_, selector)| enabled(selector))
    }

    fn selected_by(&self, selector: &ResourceSelector) -> Result<Vec<Value>> {
        let (api_version, kind) = (api_version(selector), &selector.kind);
        let served = Cluster::Local.resolve(&api_version, kind)?;
        if served.namespaced {
            return Err(Error::new(format!("{kind} is namespaced; select its Namespace")));
        }
        if !served.preferred {
            return Err(Error::new(format!("{api_version} is not the hub's preferred version of {kind}")));
        }
        let is_namespace = (api_version.as_str(), kind.as_str()) == ("v1", "Namespace");
        let api = Api::untyped(&api_version, kind);
        let mut objects = match selector.name.as_str() {
            "" => api.list(&labels(selector)?.to_string())?,
            name if is_namespace => {
                self.exclusions.check_namespace(name).and_then(|()| api.get(name))?.into_iter().collect()
            }
            name => api.get(name)?.into_iter().collect(),
        };
        objects.retain(|object| !is_deleting(object));
        if is_namespace {
            let names: Vec<_> = objects.iter().map(|namespace| ResourceId::of(namespace).name).collect();
            names.iter().try_for_each(|name| self.exclusions.check_namespace(name))?;
            objects.extend(self.contents(&names)?);
        }
        Ok(objects)
    }

    fn contents(&self, namespaces: &[String]) -> Result<Vec<Value>> {
        let mut contents = Vec::new();
        let discovery = Cluster::Local.discover()?;
        let unknown = discovery.failed_groups.iter().find(|group| !self.exclusions.skips_group(group));
        if let Some(group) = unknown.filter(|_| self.has_lost_its_record()) {
            return Err(Error::new(format!(
                "the API group {group} does not answer, and members may hold objects of it"
            )));
        }
        for served in discovery.resources {
            let (api_version, kind) = (&served.kind.api_version, &served.kind.kind);
            let watchable = ["list", "watch"].iter().all(|needed| served.verbs.iter().any(|verb| verb == needed));
            if !served.namespaced || !served.preferred || !watchable || self.exclusions.skips_kind(api_version, kind) {
                continue;
            }
            for namespace in namespaces {
                for object in Api::untyped(api_version, kind).within(Some(namespace)).list("")? {
                    if self.goes_with_namespace(&object, Api::untyped("v1", "Service").wake_on(&[]))? {
                        contents.push(object);
                    }
                }
            }
        }
        Ok(contents)
    }

    /// With no target left, the status lists nothing. A member that comes back still holds what was placed, and would
    /// prune whatever its new Work lacks.
    fn has_lost_its_record(&self) -> bool {
        self.listed.is_empty() && conditions::find(&self.placement.status.conditions, APPLIED).is_some()
    }

    fn goes_with_namespace(&self, object: &Value, services: Api<Value>) -> Result<bool> {
        let id = ResourceId::of(object);
        let is_generated = || {
            Ok::<_, Error>(
                manifest::is_generated(&id, object)
                    || (manifest::is_numbered_claim(&id) && !self.is_users_claim(&id)?),
            )
        };
        if manifest::is_per_cluster(&id, object) || (!self.listed.contains(&id.identity()) && is_generated()?) {
            return Ok(false);
        }
        let is_endpoints = (id.group.as_str(), id.kind.as_str()) == ("", "Endpoints");
        Ok(!is_endpoints || services.within(id.namespace()).get_view::<Metadata>(&id.name)?.is_none())
    }

    fn is_users_claim(&self, id: &ResourceId) -> Result<bool> {
        let mut known = self.users_claims.borrow_mut();
        if !known.contains_key(&id.namespace) {
            let claims =
                Api::untyped("v1", &id.kind).within(id.namespace()).live().list_view::<manifest::Authorship>("")?;
            let by_users = claims.into_iter().filter(|claim| !claim.is_by_controller());
            known.insert(id.namespace.clone(), by_users.filter_map(|claim| claim.metadata.name).collect());
        }
        Ok(known[&id.namespace].contains(&id.name))
    }

    /// `namespaces` remembers the answers for Namespaces.
    fn is_selected_live(&self, id: &ResourceId, namespaces: &mut BTreeMap<String, bool>) -> Result<bool> {
        if self.exclusions.skips_kind(&id.api_version(), &id.kind) {
            return Ok(false);
        }
        if let Some(name) = id.namespace() {
            if !namespaces.contains_key(name) {
                let namespace = ResourceId {
                    version: "v1".into(),
                    kind: "Namespace".into(),
                    name: name.into(),
                    ..Default::default()
                };
                let selected = self.is_selected_live(&namespace, namespaces)?;
                namespaces.insert(name.into(), selected);
            }
            return match if namespaces[name] { get_live(id)? } else { None } {
                Some(object) => self.goes_with_namespace(&object, Api::untyped("v1", "Service").live()),
                None => Ok(false),
            };
        }
        let may_match = |selector: &ResourceSelector| {
            (&selector.group, &selector.kind) == (&id.group, &id.kind)
                && (selector.name.is_empty() || selector.name == id.name)
        };
        let candidates: Vec<_> =
            self.selectors().map(|(_, selector)| selector).filter(|selector| may_match(selector)).collect();
        let Some(object) =
            if candidates.is_empty() { None } else { get_live(id)? }.filter(|object| !is_deleting(object))
        else {
            return Ok(false);
        };
        let object_labels: Option<_> = serde_json::from_value(object["metadata"]["labels"].clone())?;
        let object_labels = object_labels.unwrap_or_default();
        for selector in candidates {
            if !selector.name.is_empty() || labels(selector)?.matches(&object_labels) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn get_live(id: &ResourceId) -> Result<Option<Value>> {
    id.live_api()?.map_or(Ok(None), |api| api.get(&id.name))
}

fn api_version(selector: &ResourceSelector) -> String {
    fleet_api::api_version(&selector.group, &selector.version)
}

fn labels(selector: &ResourceSelector) -> Result<Selector> {
    selector.label_selector.as_ref().map_or(Ok(Selector::default()), Selector::new)
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

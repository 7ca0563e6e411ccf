//! Reading the hub for the objects that a placement selects.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use fleet_api::{APPLIED, ClusterResourcePlacement, ResourceId, ResourceSelector};
use fleet_rules::annotations::origin_of;
use fleet_rules::hub::authorship::Authors;
use fleet_rules::hub::exclusions::Exclusions;
use fleet_rules::hub::mistakes::Term;
use fleet_rules::hub::{manifest, stays_behind};
use fleet_rules::json::{is_deleting, members, text};
use fleet_rules::member::containment::is_namespace;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Cluster, Context, Error, HostError, Result, Selector, conditions};

use crate::selection::{Evaluation, Selection};

pub struct Selecting<'a> {
    exclusions: &'a Exclusions,
    placement: &'a ClusterResourcePlacement,
    authors: &'a Authors,
    /// What the status lists. A generated object in there stays selected, so that a takeover deletes nothing.
    listed: BTreeSet<[&'a str; 4]>,
    /// The live answers so far, since every member's Work asks about the same objects.
    confirmed: RefCell<BTreeMap<ResourceId, Result<bool>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Cache,
    Server,
}

impl<'a> Selecting<'a> {
    pub fn new(exclusions: &'a Exclusions, placement: &'a ClusterResourcePlacement, authors: &'a Authors) -> Self {
        let listed = placement.status.selected_resources.iter().map(ResourceId::identity).collect();
        Self { exclusions, placement, authors, listed, confirmed: RefCell::default() }
    }

    /// Selects the objects with tracked reads from the cache.
    pub fn select(&self) -> Result<Selection> {
        let (mut selection, mut namespaces) = (Selection::default(), Vec::new());
        for (index, selector) in self.placement.spec.resource_selectors.iter().enumerate() {
            let place = format!("resourceSelectors[{index}]");
            let objects =
                if self.is_enabled(selector) { self.selected_by(selector).context(&place)? } else { Vec::new() };
            let mismatch = objects.is_empty().then(|| format!("{place} ({}) matches nothing", self.describe(selector)));
            selection.terms.push(Term::new(&json!(selector), mismatch));
            for object in objects {
                let (id, origin) = (ResourceId::of(&object), origin_of(text(&object["metadata"]["uid"])));
                let manifest = Some(manifest::clean(object, &Default::default()));
                if !selection.add(id.clone(), Evaluation { manifest, origin, ..Evaluation::default() }) {
                    return Err(Error::new(format!("{place} selects {id}, as an earlier one does")));
                }
                if is_namespace(&id) {
                    namespaces.push(id.name);
                }
            }
        }
        if !namespaces.is_empty() {
            self.add_contents(&namespaces, &mut selection)?;
        }
        Ok(selection)
    }

    /// Fails unless the API server agrees that this object is not selected. Members delete whatever leaves a Work, and
    /// an object can be missing from a selection because a cache lags or its API group does not answer.
    pub fn confirm_unselected(&self, id: &ResourceId) -> Result<()> {
        match self.is_selected_live(id).context(format_args!("cannot confirm that {id} is no longer selected"))? {
            true => Err(Error::new(format!("{id} is still selected, though the cache does not show it"))),
            false => Ok(()),
        }
    }

    fn is_enabled(&self, selector: &ResourceSelector) -> bool {
        !self.exclusions.skips_kind(&api_version(selector), &selector.kind)
    }

    fn describe(&self, selector: &ResourceSelector) -> String {
        let kind = &selector.kind;
        match labels(selector).map(|labels| labels.to_string()).unwrap_or_default() {
            _ if !self.is_enabled(selector) => format!("{kind}, a kind that is never placed"),
            _ if !selector.name.is_empty() => format!("{kind} {}", selector.name),
            labels if labels.is_empty() => format!("any {kind}"),
            labels => format!("{kind} with {labels}"),
        }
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
            objects
                .iter()
                .try_for_each(|namespace| self.exclusions.check_namespace(text(&namespace["metadata"]["name"])))?;
        }
        Ok(objects)
    }

    fn add_contents(&self, namespaces: &[String], selection: &mut Selection) -> Result<()> {
        let discovery = Cluster::Local.discover()?;
        for group in discovery.failed_groups.iter().filter(|group| !self.exclusions.skips_group(group)) {
            if self.has_lost_its_record() {
                let cause = format!("the API group {group} does not answer, and members may hold objects of it");
                return Err(Error::new(cause));
            }
            selection.warnings.push(format!("the API group {group} does not answer, so no new object of it is placed"));
        }
        for served in discovery.resources {
            let (api_version, kind) = (&served.kind.api_version, &served.kind.kind);
            let watchable = ["list", "watch"].iter().all(|needed| served.verbs.iter().any(|verb| verb == needed));
            if !served.namespaced || !served.preferred || !watchable || self.exclusions.skips_kind(api_version, kind) {
                continue;
            }
            let mut is_watched = true;
            for namespace in namespaces {
                let api = Api::untyped(api_version, kind).within(Some(namespace));
                // One object that cannot be converted fails its kind's watch in every namespace, but only its own list.
                let objects = match is_watched.then(|| api.list("")) {
                    None => api.live().list("")?,
                    Some(Err(error)) if error.to_string().contains("conversion webhook") => {
                        is_watched = false;
                        selection.needs_polling = true;
                        api.live().list("").map_err(|_| error)?
                    }
                    Some(listed) => listed?,
                };
                for object in objects {
                    let id = ResourceId::of(&object);
                    if let Some(evaluation) =
                        self.evaluate(&id, object, Source::Cache, |owner| Ok(selection.places(owner)))?
                    {
                        selection.add(id, evaluation);
                    }
                }
            }
        }
        Ok(())
    }

    /// With no target left, the status lists nothing. A member that comes back still holds what was placed, and an
    /// agent other than ours would prune whatever its new Work lacks.
    fn has_lost_its_record(&self) -> bool {
        self.listed.is_empty() && conditions::find(&self.placement.status.conditions, APPLIED).is_some()
    }

    /// Decides how an object in a selected namespace is placed. Returns None if neither the current nor the earlier
    /// rules place it.
    fn evaluate(
        &self,
        id: &ResourceId,
        object: Value,
        source: Source,
        is_placed: impl Fn(&ResourceId) -> Result<bool>,
    ) -> Result<Option<Evaluation>> {
        let is_listed = self.listed.contains(&id.identity());
        if stays_behind::is_generated(id, &object) {
            if !is_listed {
                return Ok(None);
            }
        } else if self.has_placed_owner(&object, is_placed)? {
            let origin = origin_of(text(&object["metadata"]["uid"]));
            return Ok(Some(Evaluation { is_child: true, origin, ..Evaluation::default() }));
        }
        let mut is_placed = !stays_behind::is_the_hubs_own(id, &object);
        let mut was_placed = !stays_behind::is_skipped_by_kubefleet(id, &object);
        if id.group_kind() == ("", "Endpoints") {
            let services = Api::untyped("v1", "Service").within(id.namespace());
            let services =
                if source == Source::Cache { services.wake_on(&["/spec/selector"]) } else { services.live() };
            if let Some(service) = services.get(&id.name)? {
                is_placed = members(&service["spec"]["selector"]).next().is_none();
                was_placed = false;
            }
        }
        if !is_placed && !was_placed {
            return Ok(None);
        }
        let Some(written) = self.authors.of(&object)? else { return Ok(None) };
        if stays_behind::is_numbered_claim(id) && !written.is_users_claim() && !is_listed {
            return Ok(None);
        }
        let origin = origin_of(text(&object["metadata"]["uid"]));
        let manifest = is_placed.then(|| manifest::clean(object.clone(), &written));
        Ok(Some(Evaluation::new(manifest, manifest::clean_as_kubefleet(object), was_placed, origin)))
    }

    /// An owner of a namespaced kind is in the same namespace, so it goes by its kind. The cache may not show it yet.
    fn has_placed_owner(&self, object: &Value, is_placed: impl Fn(&ResourceId) -> Result<bool>) -> Result<bool> {
        let Some(owner) = stays_behind::controller_of(object) else { return Ok(false) };
        if self.exclusions.skips_kind(&owner.api_version(), &owner.kind) {
            return Ok(false);
        }
        match Cluster::Local.resolve(&owner.api_version(), &owner.kind) {
            Ok(served) => Ok(served.namespaced || is_placed(&owner)?),
            Err(error) if error.is_unknown_kind() || matches!(error.from_host(), Some(HostError::Invalid(_))) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn is_selected_live(&self, id: &ResourceId) -> Result<bool> {
        if let Some(known) = self.confirmed.borrow().get(id) {
            return known.clone();
        }
        let answer = match id.namespace() {
            _ if id.name.is_empty() || self.exclusions.skips_kind(&id.api_version(), &id.kind) => Ok(false),
            Some(_) => self.is_in_a_selected_namespace(id),
            None => self.matches_a_selector(id),
        };
        self.confirmed.borrow_mut().insert(id.clone(), answer.clone());
        answer
    }

    fn is_in_a_selected_namespace(&self, id: &ResourceId) -> Result<bool> {
        if !self.is_selected_live(&id.root())? {
            return Ok(false);
        }
        let Some(object) = get_live(id)? else { return Ok(false) };
        let evaluation = self.evaluate(id, object, Source::Server, |owner| self.is_selected_live(owner))?;
        Ok(evaluation.is_some_and(|evaluation| evaluation.manifest.is_some() || evaluation.is_child))
    }

    fn matches_a_selector(&self, id: &ResourceId) -> Result<bool> {
        let may_match = |selector: &&ResourceSelector| {
            (&selector.group, &selector.kind) == (&id.group, &id.kind)
                && (selector.name.is_empty() || selector.name == id.name)
                && self.is_enabled(selector)
        };
        let candidates: Vec<_> = self.placement.spec.resource_selectors.iter().filter(may_match).collect();
        if candidates.is_empty() {
            return Ok(false);
        }
        let Some(object) = get_live(id)? else { return Ok(false) };
        let object_labels: Option<_> = serde_json::from_value(object["metadata"]["labels"].clone())?;
        let object_labels = object_labels.unwrap_or_default();
        for selector in candidates {
            if !selector.name.is_empty() || labels(selector)?.matches(&object_labels) {
                return Ok(!is_deleting(&object));
            }
        }
        Ok(false)
    }

    /// Whether a user has deleted this cluster-scoped object. An error says that nobody can tell.
    pub fn is_deleted(&self, root: &ResourceId) -> Result<bool> {
        // The tracked read triggers a reconcile of the placement when the object appears or is deleted.
        let cached = Api::untyped(&root.api_version(), &root.kind).wake_on(&[]).get(&root.name);
        let is_there = |object: Option<Value>| object.is_some_and(|object| !is_deleting(&object));
        Ok(!cached.is_ok_and(is_there) && !is_there(get_live(root)?))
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

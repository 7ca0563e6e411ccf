//! What users have asked of the fleet, and what must follow from that.

use std::collections::{BTreeMap, BTreeSet};

use super::api::Api;

pub const HUB: &str = "hub";
pub const MEMBERS: [&str; 2] = ["east", "west"];
pub const NAMESPACES: [&str; 3] = ["shop", "bank", "mail"];
/// Of the Services that are exported, and of their slices.
pub const EXPORTS: &str = "exports";
/// Under the current API, this placement changes only through staged runs.
pub const STAGED: &str = "green";

pub type Name = &'static str;
pub type Names = BTreeSet<Name>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Joined,
    Left,
}

#[derive(Clone, Debug)]
pub struct Placement {
    pub namespaces: Names,
    pub members: Names,
}

#[derive(Clone, Debug)]
pub struct Export {
    pub providers: Names,
    pub consumers: Names,
}

/// An object in one of the [`NAMESPACES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slice {
    pub member: Name,
    pub service: Name,
    pub number: u8,
}

impl Slice {
    pub fn name(self) -> String {
        format!("{}-{}", self.service, self.number)
    }
}

/// The numbers are what a user has last written: a slice's port, or any other object's label `value`.
#[derive(Clone, Debug, Default)]
pub struct Model {
    pub api: Api,
    pub members: BTreeMap<Name, Standing>,
    /// The members that have a Karmada Cluster, and those that have a ServiceCluster.
    pub clusters: Names,
    pub service_clusters: Names,
    pub contents: BTreeMap<Content, u16>,
    /// How often each has been deleted and made anew. It is in a Deployment's selector, which cannot be patched.
    pub editions: BTreeMap<Content, u16>,
    /// What a rebuilt hub was not given again, or a restored one lacks. The members that have it keep it until a user prunes it.
    pub forgotten: BTreeMap<Content, u16>,
    /// As they are meant. A mistyped name in a placement or an export must change nothing.
    pub placements: BTreeMap<Name, Placement>,
    /// By namespace, the label `site` that an override gives all that is placed from it.
    pub overrides: BTreeMap<Name, u16>,
    pub services: BTreeMap<Name, u16>,
    pub exports: BTreeMap<Name, Export>,
    pub slices: BTreeMap<Slice, u16>,
}

/// By `cluster Kind key`.
pub type Prediction = BTreeMap<String, Wanted>;

#[derive(Clone, Default)]
pub struct Wanted {
    pub state: String,
    /// The placements that want it. Anything else has one reason, with no name.
    pub reasons: Names,
}

#[derive(Default)]
struct Predictor(Prediction);

impl Predictor {
    fn want(&mut self, id: String, state: impl ToString) {
        self.want_for("", id, state);
    }

    fn want_for(&mut self, reason: Name, id: String, state: impl ToString) {
        let wanted = self.0.entry(id).or_default();
        wanted.state = state.to_string();
        wanted.reasons.insert(reason);
    }
}

impl Model {
    /// It holds if no placement has been taken from a member while that was away, since the member would keep it.
    pub fn predict(&self) -> Prediction {
        let mut predictor = Predictor::default();
        self.users_own(&mut predictor);
        self.registrations(&mut predictor);
        self.placements.iter().for_each(|(name, placement)| self.placed(name, placement, &mut predictor));
        self.exports.iter().for_each(|(name, export)| self.exported(name, export, &mut predictor));
        predictor.0
    }

    /// Undoes what users have written to the cluster since `then`, of contents, Services and slices.
    pub fn rewind(&mut self, cluster: Name, then: Self) {
        if cluster == HUB {
            self.forgotten = std::mem::replace(&mut self.contents, then.contents);
            self.forgotten.retain(|content, _| !self.contents.contains_key(content));
            self.services = then.services;
        } else {
            self.slices.extend(then.slices.into_iter().filter(|(slice, _)| slice.member == cluster));
        }
    }

    fn users_own(&self, all: &mut Predictor) {
        NAMESPACES.iter().for_each(|namespace| all.want(format!("{HUB} Namespace {namespace}"), ""));
        [HUB].iter().chain(&MEMBERS).for_each(|cluster| all.want(format!("{cluster} Namespace {EXPORTS}"), ""));
        for (Content { namespace, kind, name }, value) in &self.contents {
            all.want(format!("{HUB} {kind} {namespace}/{name}"), value);
        }
        for (name, value) in &self.services {
            all.want(format!("{HUB} Service {EXPORTS}/{name}"), value);
        }
        for (slice, port) in &self.slices {
            all.want(format!("{} EndpointSlice {EXPORTS}/{}", slice.member, slice.name()), port);
        }
    }

    fn registrations(&self, all: &mut Predictor) {
        for (member, standing) in &self.members {
            let (space, joined) = (format!("fleet-member-{member}"), *standing == Standing::Joined);
            all.want(format!("{HUB} MemberCluster {member}"), if joined { "Joined=True" } else { "Joined=False" });
            all.want(format!("{HUB} Namespace {space}"), "");
            all.want(format!("{HUB} Role {space}/fleet-role-{member}"), "");
            all.want(format!("{HUB} RoleBinding {space}/fleet-rolebinding-{member}"), "");
            all.want(format!("{HUB} InternalMemberCluster {space}/{member}"), if joined { "Join" } else { "Leave" });
        }
        for member in &self.clusters {
            all.want(format!("{HUB} Cluster {member}"), "Ready=True");
            all.want(format!("{HUB} Namespace karmada-es-{member}"), "");
        }
        for member in &self.service_clusters {
            all.want(format!("{HUB} ServiceCluster access/{member}"), "Ready=True");
            all.want(format!("{HUB} Ferry access/{member}"), "Ready=True");
        }
    }

    fn placed(&self, name: Name, placement: &Placement, all: &mut Predictor) {
        let is_selected = |(content, _): &(&Content, &u16)| placement.namespaces.contains(content.namespace);
        let contents: Vec<_> = self.contents.iter().filter(is_selected).collect();
        let inherited: Vec<_> = self.forgotten.iter().filter(is_selected).collect();
        let count = placement.namespaces.len() + contents.len();
        let targets: Vec<_> =
            placement.members.iter().filter(|member| self.members.get(*member) == Some(&Standing::Joined)).collect();
        let applied = if targets.is_empty() { "Applied=Unknown" } else { "Applied=True" };
        let (work, verdict) = (self.api.work_of(name), self.api.pick(applied, "Available=True"));
        all.want(format!("{HUB} ClusterResourcePlacement {name}"), format!("{verdict} on {targets:?}"));
        for member in targets {
            all.want(format!("{HUB} Work fleet-member-{member}/{work}"), format!("Applied=True for {count}"));
            if self.api == Api::V1beta1 {
                all.want(format!("{HUB} ClusterResourceBinding {name}/{member}"), "Bound");
            }
        }
        let site = |namespace| self.overrides.get(namespace).map(|site| format!(" at {site}")).unwrap_or_default();
        // A member that is away keeps all that it has.
        for member in &placement.members {
            let warns = !inherited.is_empty() || self.members.get(member) != Some(&Standing::Joined);
            let warning = if warns { " and warns" } else { "" };
            all.want(format!("{member} AppliedWork {work}"), format!("lists {}{warning}", count + inherited.len()));
            for namespace in &placement.namespaces {
                all.want_for(name, format!("{member} Namespace {namespace}"), site(namespace));
            }
            for (content, value) in contents.iter().chain(&inherited) {
                let id = format!("{member} {} {}/{}", content.kind, content.namespace, content.name);
                all.want_for(name, id, format!("{value}{}", site(&content.namespace)));
            }
        }
    }

    fn exported(&self, name: Name, export: &Export, all: &mut Predictor) {
        let (providers, consumers) = (&export.providers & &self.clusters, &export.consumers & &self.clusters);
        let work = |member: &str, holds: &str| format!("{HUB} Work karmada-es-{member}/({holds})");
        all.want(format!("{HUB} MultiClusterService {EXPORTS}/{name}"), "ServiceApplied=True");
        for member in &providers | &consumers {
            all.want(work(member, &format!("Service {name}")), "Applied=True");
            all.want(format!("{member} Service {EXPORTS}/{name}"), self.services[name]);
        }
        for provider in providers {
            all.want(work(provider, &format!("MultiClusterService {name}")), "");
            for (slice, port) in
                self.slices.iter().filter(|(slice, _)| (slice.member, slice.service) == (provider, name))
            {
                all.want(work(provider, &format!("EndpointSlice {}", slice.name())), "");
                let copy = format!("{provider}-{}", slice.name());
                for consumer in consumers.iter().filter(|consumer| **consumer != provider) {
                    all.want(work(consumer, &format!("EndpointSlice {copy}")), "Applied=True");
                    all.want(format!("{consumer} EndpointSlice {EXPORTS}/{copy}"), port);
                }
            }
        }
    }
}

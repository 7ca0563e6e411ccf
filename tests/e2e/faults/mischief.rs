//! The soak's random choices: what users do, and what goes wrong on a link.

use std::time::Duration;

use fastrand::Rng;

use super::api::Api;
use super::edit::{CONTENT_KINDS, Edit};
use super::ground::Ground;
use super::model::{Content, Export, HUB, MEMBERS, Model, NAMESPACES, Name, Names, Placement, STAGED, Slice, Standing};
use crate::support::proxy::{Fault, Injected, Seen};

/// The first of each is never taken away, so that there is always something to lose.
pub const PLACEMENTS: [Name; 3] = ["base", "blue", STAGED];
pub const SERVICES: [Name; 3] = ["web", "api", "db"];
pub const CONTENTS: [Name; 2] = ["lasting", "passing"];

pub fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

/// At least one.
fn some_of(rng: &mut Rng, from: &[Name]) -> Names {
    let chosen = rng.usize(1..1 << from.len());
    from.iter().enumerate().filter(|(index, _)| chosen >> index & 1 == 1).map(|(_, name)| *name).collect()
}

/// Only the `restless` member comes and goes, and no placement is taken from it: it would keep the objects.
pub fn edit(rng: &mut Rng, model: &Model, restless: Option<Name>) -> Edit {
    let (value, deletes, member) = (rng.u16(1..), rng.u8(..3) == 0, pick(rng, &MEMBERS));
    let (namespace, kind, name) = (pick(rng, &NAMESPACES), pick(rng, &CONTENT_KINDS).1, pick(rng, &CONTENTS));
    let (placement, service, number) = (pick(rng, &PLACEMENTS[1..]), pick(rng, &SERVICES), rng.u8(..2));
    let (namespaces, mut members, others) = (some_of(rng, &NAMESPACES), some_of(rng, &MEMBERS), some_of(rng, &MEMBERS));
    // An object belongs to one placement of the current API, so there each has a namespace of its own.
    let own = PLACEMENTS.into_iter().zip(NAMESPACES).filter(|(name, _)| *name == placement).map(|(_, own)| own);
    let (namespaces, is_current) = (model.api.pick(namespaces, own.collect()), model.api == Api::V1beta1);
    match (rng.u8(..100), restless) {
        (0..2, Some(member)) if is_current => Edit::Member(member, None),
        (2..4, _) if is_current => Edit::Run,
        (42..48, _) if is_current => Edit::Run,
        (48..54, _) if is_current => Edit::Override(namespace, (!deletes).then_some(value)),
        (0..4, Some(member)) => Edit::Member(member, Some(Standing::Left)),
        (4..9, Some(member)) => Edit::Member(member, Some(Standing::Joined)),
        (9, Some(member)) => Edit::Member(member, None),
        (10..13, _) => Edit::ServiceCluster(member, (!deletes).then_some(())),
        (13..23, _) => {
            let kept = restless
                .filter(|member| model.placements.get(placement).is_some_and(|old| old.members.contains(member)));
            members.extend(kept);
            Edit::Placement(placement, (kept.is_some() || !deletes).then_some(Placement { namespaces, members }))
        }
        (23..35, _) if service != SERVICES[0] => {
            Edit::Export(service, (!deletes).then_some(Export { providers: members, consumers: others }))
        }
        (35..42, _) => Edit::Service(service, Some(value)),
        (42..62, _) => Edit::Slice(Slice { member, service, number }, (number == 0 || !deletes).then_some(value)),
        _ => Edit::Content(Content { namespace, kind, name }, (name == CONTENTS[0] || !deletes).then_some(value)),
    }
}

/// An edit that a restore of either side can undo, and leave nothing behind of which no record tells.
pub fn edit_before_a_restore(rng: &mut Rng, model: &Model) -> Edit {
    loop {
        match edit(rng, model, None) {
            edit @ (Edit::Content(..) | Edit::Service(..)) => return edit,
            edit @ Edit::Slice(slice, Some(_)) if model.slices.contains_key(&slice) => return edit,
            _ => {}
        }
    }
}

/// A name in a placement or an export that nobody has meant to change.
pub fn typo(rng: &mut Rng, model: &Model) -> Edit {
    let meant = rng.choice(Edit::with_names(model)).unwrap();
    let names = match &meant {
        Edit::Placement(_, Some(placement)) => &placement.namespaces | &placement.members,
        Edit::Export(_, Some(export)) => &export.providers | &export.consumers,
        _ => unreachable!("only these have names"),
    };
    Edit::Typo(Box::new(meant), rng.choice(names).unwrap())
}

/// An object to delete and make anew at once.
pub fn remade(rng: &mut Rng) -> Content {
    let kind = if rng.bool() { "Deployment" } else { pick(rng, &CONTENT_KINDS).1 };
    Content { namespace: pick(rng, &NAMESPACES), kind, name: CONTENTS[1] }
}

/// What passes on a link from one cluster to another.
fn traffic(api: Api, from: Name, to: Name, rng: &mut Rng) -> (&'static [Name], &'static [Name]) {
    const CURRENT_GROUPS: &[Name] = &["placement.kubernetes-fleet.io", "cluster.kubernetes-fleet.io"];
    match (from == HUB, to == HUB) {
        (true, true) if api == Api::V1beta1 && rng.bool() => (
            &[
                "clusterresourcebindings",
                "clusterresourcebindings",
                "clusterresourcesnapshots",
                "clusterschedulingpolicysnapshots",
                "clusterresourceoverrides",
                "clusterresourceoverridesnapshots",
                "clusterstagedupdateruns",
                "clusterapprovalrequests",
            ],
            CURRENT_GROUPS,
        ),
        (false, true) if api == Api::V1beta1 => (&["works", "works", "internalmemberclusters"], CURRENT_GROUPS),
        (true, true) => (
            &[
                "works",
                "works",
                "configmaps",
                "deployments",
                "roles",
                "namespaces",
                "services",
                "secrets",
                "clusterresourceplacements",
                "memberclusters",
                "internalmemberclusters",
                "multiclusterservices",
                "clusters",
                "modules",
                "leases",
            ],
            &["apps", "rbac.authorization.k8s.io", "multicluster.x-k8s.io", "work.karmada.io"],
        ),
        (true, false) => (&["endpointslices", "endpointslices", "services", "readyz"], &["discovery.k8s.io"]),
        (false, true) => (&["works", "works", "internalmemberclusters"], &["multicluster.x-k8s.io", "fleet.azure.com"]),
        (false, false) => (
            &["appliedworks", "appliedworks", "configmaps", "deployments", "roles", "namespaces"],
            &["apps", "rbac.authorization.k8s.io", "multicluster.x-k8s.io"],
        ),
    }
}

/// A fault on one link, until it is dropped.
pub struct Disturbance {
    pub name: Name,
    pub description: String,
    injected: Option<Injected>,
    cut_watches: usize,
}

impl Disturbance {
    pub fn inject(rng: &mut Rng, ground: &Ground) -> Self {
        let (from, to, link) = pick(rng, &ground.links());
        let (resources, groups) = traffic(ground.model.api, from, to, rng);
        let (resource, group, lag) =
            (pick(rng, resources), pick(rng, groups), Duration::from_millis(rng.u64(100..1500)));
        let (name, fault) = match rng.u8(..100) {
            0..10 => ("429", Some(Fault::Refuse(429))),
            10..22 => ("500", Some(Fault::Refuse(500))),
            22..34 => ("403", Some(Fault::Refuse(403))),
            34..41 => ("dropped connection", Some(Fault::Disconnect)),
            41..49 => ("held request", Some(Fault::Hold)),
            49..70 => ("lost reply", Some(Fault::LoseReply)),
            70..77 => ("failed discovery", Some(Fault::FailGroup(group))),
            77..85 => ("lagging watch", Some(Fault::Lag(lag))),
            85..93 => ("expired watch", Some(Fault::Expire)),
            93 => ("silent watch", Some(Fault::Silence)),
            _ => ("cut watch", None),
        };
        let is_for_watches = matches!(fault, None | Some(Fault::Lag(_) | Fault::Expire | Fault::Silence));
        let is_for_all = rng.bool() || matches!(fault, Some(Fault::LoseReply | Fault::FailGroup(_)));
        let resource = if is_for_all && !is_for_watches { "" } else { resource };
        let applies = move |seen: &Seen| match is_for_watches {
            true => seen.watches(resource),
            false => seen.resource().starts_with(resource),
        };
        let injected = fault.map(|fault| link.inject(fault, applies));
        // An open watch would not notice.
        let cut_watches = if resource.is_empty() { 0 } else { link.cut(resource) };
        Self { name, description: format!("{name} from {from} to {to} {resource}"), injected, cut_watches }
    }

    /// Whether any request has met it.
    pub fn has_struck(&self) -> bool {
        self.injected.as_ref().map_or(self.cut_watches > 0, Injected::has_struck)
    }
}

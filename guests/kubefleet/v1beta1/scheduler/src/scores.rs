//! How PickN ranks the members that pass the filters.

use std::collections::BTreeMap;

use fleet_rules::hub::policies::{self, Policies};
use fleet_v1beta1::eligibility::Member;
use fleet_v1beta1::member::{CA_PROPERTY, Property};
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::policy::{DESCENDING, Policy, PropertySorter, SCHEDULE_ANYWAY, SpreadConstraint};
use wasmfleet_sdk::points::{self, Candidate, FLEET_CLUSTERS, FLEET_SCORES};
use wasmfleet_sdk::{Error, MetaExt, Result};

const VIOLATION_SCORE: i32 = -1000;

/// Each member's affinity score, by its name.
pub type Affinities<'a> = BTreeMap<&'a str, i32>;

pub fn affinities<'a>(policy: &Policy, members: &'a [Member]) -> Result<Affinities<'a>> {
    let mut scores: BTreeMap<_, _> = members.iter().map(|member| (member.name(), 0)).collect();
    for preferred in policy.preferred() {
        let labels = preferred.preference.labels()?;
        let sorter = preferred.preference.property_sorter.as_ref().map(|sorter| Sorter::new(sorter, members));
        for member in members.iter().filter(|member| labels.matches(member.cluster.metadata.labels())) {
            let share = sorter.as_ref().map_or(1.0, |sorter| sorter.share(member));
            *scores.entry(member.name()).or_default() += (f64::from(preferred.weight) * share).round() as i32;
        }
    }
    Ok(scores)
}

pub fn ask_policies(
    placement: &Placement,
    policies: &Policies,
    candidates: &[&Member],
    scores: &mut Affinities,
) -> Result<()> {
    if candidates.is_empty() || policies::attached(FLEET_SCORES, &placement.metadata)?.is_empty() {
        return Ok(());
    }
    let candidate = |member: &&Member| {
        let mut candidate = Candidate::default();
        candidate.name = member.name().into();
        candidate.labels = member.cluster.metadata.labels().clone();
        candidate.properties = member.cluster.status.all_properties();
        candidate.properties.remove(CA_PROPERTY);
        candidate.score = scores[member.name()];
        candidate
    };
    let scored: Vec<Candidate> =
        points::consult(FLEET_SCORES, &candidates.iter().map(candidate).collect(), &policies.context)?;
    if let Some(missing) = candidates.iter().find(|member| scored.iter().all(|it| it.name != member.name())) {
        let name = missing.name();
        return Err(Error::new(format!(
            "a policy at {FLEET_SCORES} leaves out {name}, which only one at {FLEET_CLUSTERS} may"
        ))
        .terminal());
    }
    for Candidate { name, score, .. } in scored {
        if let Some(own) = scores.get_mut(name.as_str()) {
            *own = score;
        }
    }
    Ok(())
}

struct Sorter<'a> {
    by: &'a PropertySorter,
    /// Over all members, whether they can be picked or not.
    min: f64,
    max: f64,
}

impl<'a> Sorter<'a> {
    fn new(by: &'a PropertySorter, members: &[Member]) -> Self {
        let values = || members.iter().filter_map(|member| value(member, &by.name));
        Self { by, min: values().fold(f64::INFINITY, f64::min), max: values().fold(f64::NEG_INFINITY, f64::max) }
    }

    /// The member's part of the term's weight, from 0 to 1.
    fn share(&self, member: &Member) -> f64 {
        let Some(value) = value(member, &self.by.name).filter(|_| self.min < self.max) else { return 0.0 };
        let position = (value - self.min) / (self.max - self.min);
        if self.by.sort_order == DESCENDING { position } else { 1.0 - position }
    }
}

fn value(member: &Member, property: &str) -> Option<f64> {
    match member.cluster.status.property(property) {
        Property::Value(value) => Some(value.to_f64()),
        Property::Missing | Property::Unreadable => None,
    }
}

/// How many picks each domain has, for one spread constraint.
pub struct Spread<'a> {
    constraint: &'a SpreadConstraint,
    /// Every member's domain counts, whether it can be picked or not.
    counts: BTreeMap<&'a str, i32>,
    smallest: i32,
    largest: i32,
    /// How many domains have the smallest count.
    emptiest: usize,
}

impl<'a> Spread<'a> {
    pub fn new(constraint: &'a SpreadConstraint, members: &'a [Member]) -> Self {
        let domains = members.iter().filter_map(|member| member.cluster.metadata.label(&constraint.topology_key));
        let counts: BTreeMap<_, _> = domains.map(|domain| (domain, 0)).collect();
        Self { constraint, emptiest: counts.len(), counts, smallest: 0, largest: 0 }
    }

    pub fn count(&mut self, member: &Member) {
        let domain = member.cluster.metadata.label(&self.constraint.topology_key);
        if let Some(count) = domain.and_then(|domain| self.counts.get_mut(domain)) {
            *count += 1;
            self.largest = self.largest.max(*count);
            self.smallest = self.counts.values().copied().min().unwrap_or_default();
            self.emptiest = self.counts.values().filter(|count| **count == self.smallest).count();
        }
    }

    /// What picking the member would score. It fails with the topology key if the constraint forbids that.
    pub fn score(&self, member: &Member) -> Result<i32, &'a str> {
        let domain = member.cluster.metadata.label(&self.constraint.topology_key);
        let Some(&count) = domain.and_then(|domain| self.counts.get(domain)) else { return Ok(0) };
        let change = if count == self.largest {
            1
        } else if count == self.smallest && self.emptiest == 1 {
            -1
        } else {
            0
        };
        if self.largest - self.smallest + change <= self.constraint.max_skew.unwrap_or(1) {
            Ok(-change)
        } else if self.constraint.when_unsatisfiable == SCHEDULE_ANYWAY {
            Ok(VIOLATION_SCORE)
        } else {
            Err(&self.constraint.topology_key)
        }
    }
}

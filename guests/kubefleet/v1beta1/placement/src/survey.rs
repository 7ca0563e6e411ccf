//! What a placement selects now, beside what its snapshots hold.

use std::collections::BTreeSet;

use fleet_rules::hub::authorship::Authors;
use fleet_rules::hub::departures::Departures;
use fleet_rules::hub::mistakes::{self, Term};
use fleet_rules::hub::selecting::{Query, Rules, Selecting};
use fleet_rules::hub::selection::Selection;
use fleet_v1beta1::kinds::Source;
use fleet_v1beta1::placement::Placement;
use wasmfleet_sdk::{Error, HostError, Result};

use crate::config::Config;
use crate::draft::Draft;
use crate::policy_snapshots::PolicySnapshots;
use crate::resource_snapshots::ResourceSnapshots;
use crate::{namespace_status, terms};

pub struct Survey<'a> {
    pub policies: PolicySnapshots<'a>,
    pub resources: ResourceSnapshots<'a>,
    pub selection: Selection,
    pub terms: Vec<Term>,
    /// The terms of the last edit that took full effect.
    pub accepted: BTreeSet<String>,
    pub mistakes: Vec<String>,
    pub draft: Draft,
}

/// Whether a user has to correct the placement. That is no failure of the module.
pub fn is_invalid(error: &Error) -> bool {
    error.is_terminal() || matches!(error.from_host(), Some(HostError::Invalid(_)))
}

impl<'a> Survey<'a> {
    pub fn take(config: &Config, placement: &'a Placement, authors: &Authors, source: Source) -> Result<Self> {
        terms::check(placement, &config.exclusions)?;
        namespace_status::target(placement)?;
        let (policies, resources) = (PolicySnapshots::read(placement)?, ResourceSnapshots::read(placement)?);
        let query = Query {
            rules: Rules::V1beta1 { runs_workloads: config.runs_workloads },
            exclusions: &config.exclusions,
            selectors: &placement.spec.resource_selectors,
            namespace: placement.metadata.namespace.as_deref(),
            listed: &resources.placed.ids,
            has_lost_its_record: resources.placed.parts.is_empty()
                && placement.status.observed_resource_index.is_some(),
        };
        let selecting = Selecting::new(query, authors);
        let selecting = if source == Source::Server { selecting.live() } else { selecting };
        let selection = selecting.select()?;
        let terms =
            [terms::of_policy(&placement.spec.policy.clone().unwrap_or_default())?, selection.terms.clone()].concat();
        let accepted = policies.accepted(&terms);
        let mistakes = mistakes::among(&terms, &accepted);
        let departures = Departures::new(placement.kind(), &placement.metadata, &selecting, &selection);
        let draft = Draft::new(placement, &selection, &resources.placed, &departures, !mistakes.is_empty())?;
        Ok(Self { policies, resources, selection, terms, accepted, mistakes, draft })
    }
}

//! One Module: its revisions, probation, failing keys and preview, and what each member runs of it.
//!
//! Its config is never shown, since a user may have put a credential there.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use maud::{Markup, html};
use wasmfleet_clusters::text::suggestion;
use wasmfleet_engine::api::{Module, Outcome, PROVEN, Record, Report};
use wasmfleet_fleet::{Placement, Reading, Revision, State, modules};

use super::parts::{self, ago_from, marked, member_link, placement_link, prose};
use super::{MODULES, Page, explain, paging};
use crate::params::{Params, link};

pub async fn page(mut reading: Reading<'_>, params: &Params) -> Page {
    let name = params.get("name");
    let (all, fleet) = (reading.modules().await, reading.fleet().await);
    let local = all.iter().map(|(module, _)| module).find(|module| module.name() == name);
    let placing: Vec<_> = fleet.placements.iter().filter(|it| it.modules.iter().any(|module| module == name)).collect();
    if local.is_none() && placing.is_empty() {
        let similar = suggestion(name, all.iter().map(|(module, _)| module.name()));
        return Page::missing("Module", name, similar, reading.finish());
    }
    let revisions = if placing.is_empty() { BTreeMap::new() } else { reading.revisions(name).await };
    let preview = match local {
        Some(module) => reading.preview(module).await,
        None => None,
    };
    let content = html! {
        h1 { (name) @if let Some(module) = local { " " (super::modules::state(module)) } }
        @if let Some(module) = local {
            (parts::notes(&[Vec::from_iter(modules::untried(module)), modules::notes(module)].concat()))
            (probation(module, fleet.now))
            (keys(module))
            @if let Some(report) = &preview { (differences(name, report)) }
            (history(module, fleet.now))
            (super::modules::policies(std::slice::from_ref(module)))
        } @else {
            p #verdict { "It runs on members, and not on this cluster." }
        }
        @for placement in placing { (on_members(placement, &revisions, params)) }
    };
    Page::new(MODULES, name, reading.finish(), content)
}

fn probation(module: &Module, now: Timestamp) -> Markup {
    let revisions = &module.status.revisions;
    let Some(active) = revisions.active.as_ref().filter(|_| revisions.is_on_probation()) else { return html! {} };
    let began = revisions.probation_step.as_ref().map_or(&active.since, |step| &step.since);
    let period = revisions.probation_period(&module.spec.probation).unwrap_or_default().as_secs();
    let elapsed = began.parse().map_or(0, |began: Timestamp| now.as_second() - began.as_second());
    let elapsed = u64::try_from(elapsed).unwrap_or_default().min(period);
    let percent = revisions.canary_percent().unwrap_or(100);
    html! {
        section #probation .card {
            h2 { "Probation of " code { (active.id) } }
            dl {
                dt { label for="share" { "Keys" } }
                dd {
                    progress #share max="100" value=(percent) {} " it serves " (percent) "%"
                    @if !module.spec.probation.steps.is_empty() {
                        small { " of the steps " (module.spec.probation.steps.join(", ")) }
                    }
                }
                dt { label for="elapsed" { "Time" } }
                dd { progress #elapsed max=(period) value=(elapsed) {} " " (elapsed) " s of at least " (period) " s" }
            }
            @if let Some(proven) = module.status.condition(PROVEN) { p { (proven.message) } }
        }
    }
}

fn keys(module: &Module) -> Markup {
    let rows = html! {
        @for failing in &module.status.failing_keys {
            tr {
                th scope="row" {
                    a href=(link("explain", &[("module", module.name()), ("key", &failing.key)])) { (failing.key) }
                }
                td { (failing.controller) }
                td { (marked(State::Failed, &failing.reason)) }
            }
        }
    };
    html! {
        section #keys {
            h2 { "Keys" }
            @if module.status.failing_keys.is_empty() {
                p { "No key is reported as failing." }
            } @else {
                (parts::table("Failing keys", &["Failing key", "Controller", "Reason"], rows))
            }
            (explain::form(module.name(), ""))
        }
    }
}

fn differences(name: &str, report: &Report) -> Markup {
    html! {
        section #preview {
            h2 { "Preview" }
            p {
                "The " (modules::preview_summary(&report.candidate, &report.counts)) ". To make it active: "
                (parts::on_this_cluster(&format!("wasmfleet promote {name}")))
            }
            @for difference in &report.differences {
                div .card {
                    h3 { (format!("{:?}", difference.action)) " " (difference.object) " " small { "for " (difference.key) } }
                    (parts::diff(&difference.diff))
                }
            }
            @for failure in &report.failures {
                div .card { h3 { (failure.key) " " (marked(State::Failed, "fails")) } pre { (failure.message) } }
            }
            @if report.omitted > 0 { p { (report.omitted) " more are counted, and have no room here." } }
            small { (modules::PREVIEW_LIMIT) }
        }
    }
}

fn history(module: &Module, now: Timestamp) -> Markup {
    let row = |record: &Record, like: State, word: &str, message: &str| {
        html! {
            tr {
                th scope="row" { code { (record.id) } }
                td { (marked(like, word)) }
                td { (ago_from(&record.since, now)) }
                td { (modules::source(&record.revision.source)) }
                td .wide { (message) }
            }
        }
    };
    let status = &module.status;
    let rows = html! {
        @if let Some(candidate) = &status.candidate { (row(&candidate.record, State::Waiting, "candidate", "")) }
        @if let Some(active) = &status.revisions.active {
            (row(active, if status.revisions.is_on_probation() { State::RollingOut } else { State::Available }, "active", ""))
        }
        @for past in &status.revisions.history {
            @match past.outcome {
                Outcome::Good => (row(&past.record, State::Available, "was good", &past.message)),
                Outcome::Unproven => (row(&past.record, State::Waiting, "unproven", &past.message)),
                Outcome::RolledBack => (row(&past.record, State::Failed, "rolled back", &past.message)),
            }
        }
    };
    html! {
        section #revisions {
            h2 { "Revisions" }
            (parts::table("Revisions", &["Revision", "Outcome", "Since", "Source", "Cause"], rows))
        }
    }
}

fn on_members(placement: &Placement, revisions: &BTreeMap<String, Revision>, params: &Params) -> Markup {
    let cells = placement.cells.iter().collect();
    let paged = paging::page(cells, paging::ROWS, "members", params, |(_, cell)| cell.state == State::Available);
    let rows = html! {
        @for (member, cell) in &paged.items {
            tr id={ "on-" (member) } {
                th scope="row" { (member_link(member)) }
                td { (parts::state(cell.state)) }
                @match revisions.get(*member) {
                    Some(revision) => { td { code { (revision.id) } } td { (modules::short_digest(&revision.digest)) } },
                    None => td colspan="2" { small { "not reported" } },
                }
                td .wide { (prose(&cell.message)) }
            }
        }
    };
    html! {
        section {
            h2 { "On the members" }
            p { (placement.long_summary()) ", through the placement " (placement_link(&placement.id)) }
            (parts::notes(&placement.notes))
            (paged.links)
            (parts::table("Members", &["Member", "State", "Revision", "Code", "Details"], rows))
        }
    }
}

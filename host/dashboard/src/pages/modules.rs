//! Every Module of the cluster, those that it places on members, and the policies.

use maud::{Markup, html};
use wasmfleet_engine::api::{FailurePolicy, Module};
use wasmfleet_fleet::{Reading, modules};

use super::parts::{self, marked, module_link, placement_link};
use super::{MODULES, Page};

pub async fn page(mut reading: Reading<'_>) -> Page {
    let all: Vec<_> = reading.modules().await.into_iter().map(|(module, _)| module).collect();
    let fleet = reading.fleet().await;
    let gaps = reading.finish();
    let rows = html! {
        @for module in &all {
            tr id={ "module-" (module.name()) } {
                th scope="row" { (module_link(module.name())) }
                td { (state(module)) }
                td { @if let Some(active) = &module.status.revisions.active { code { (active.id) } } }
                td { (modules::source(modules::running_source(module))) }
                td .wide { (parts::notes(&[modules::progress(module), modules::notes(module)].concat())) }
            }
        }
    };
    let placed: Vec<_> = fleet.placements.iter().flat_map(|it| it.modules.iter().map(move |name| (name, it))).collect();
    let placed_rows = html! {
        @for (name, placement) in &placed {
            tr id={ "placed-" (name) "@" (placement.id.name) } {
                th scope="row" { (module_link(name)) }
                td { (parts::state(placement.state)) }
                td { (placement.long_summary()) }
                td { (placement_link(&placement.id)) }
            }
        }
    };
    let content = html! {
        h1 { "Modules" }
        @if !all.is_empty() {
            (parts::table("Modules", &["Module", "State", "Revision", "Source", "Notes"], rows))
        } @else if gaps.is_empty() {
            p .card {
                "This cluster has no Modules. Start a host with " code .command { "wasmfleet run" }
                ", and add one with " code .command { "wasmfleet deploy" } "."
            }
        }
        @if !placed.is_empty() {
            section #placed {
                h2 { "On the members" }
                (parts::table("Placed Modules", &["Module", "State", "Members", "Placement"], placed_rows))
            }
        }
        (policies(&all))
    };
    Page::new(MODULES, "Modules", gaps, content)
}

pub fn state(module: &Module) -> Markup {
    let (like, word) = modules::state(module);
    marked(like, word)
}

/// Those of the active revisions, in the order in which each point asks them.
pub fn policies(all: &[Module]) -> Markup {
    let mut policies = Vec::new();
    for module in all {
        let active = module.status.revisions.active.as_ref().map(|active| &active.revision);
        policies.extend(active.unwrap_or(&module.spec.revision).policies.iter().map(|policy| (module, policy)));
    }
    policies.sort_by_key(|(_, policy)| (&policy.point, policy.order()));
    let rows = html! {
        @for (module, policy) in &policies {
            tr {
                th scope="row" { (policy.name) }
                td { (policy.point) }
                td { @if policy.monitor { "monitors" } @else { "enforces" } }
                td {
                    @if policy.monitor || policy.failure_policy == FailurePolicy::Ignore { "is skipped if it fails" } @else { "blocks if it fails" }
                }
                td { (module_link(module.name())) " " (state(module)) }
            }
        }
    };
    html! {
        @if !policies.is_empty() {
            section #policies {
                h2 { "Policies" }
                (parts::table("Policies", &["Policy", "Point", "Mode", "Failure", "Module"], rows))
            }
        }
    }
}

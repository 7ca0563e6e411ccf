//! One placement: what is wrong where, its rollout, and why each member was or was not picked.

use k8s_openapi::jiff::Timestamp;
use maud::{Markup, html};
use wasmfleet_clusters::text::suggestion;
use wasmfleet_fleet::{Cell, Detail, Pick, Placement, Reading, State, Step, age};

use super::parts::{self, ago, marked, member_link, module_link, placement_address, prose};
use super::{FLEET, Page, paging};
use crate::params::Params;

const CARDS: usize = 10;
const MAX_STEPS: usize = 20;

pub async fn page(mut reading: Reading<'_>, params: &Params) -> Page {
    let (name, api, only) = (params.get("name"), params.get("api"), params.get("member"));
    let fleet = reading.fleet().await;
    let Some(placement) =
        fleet.placements.iter().find(|it| it.id.name == name && ["", it.id.api.name()].contains(&api))
    else {
        let similar = suggestion(name, fleet.placements.iter().map(|placement| &placement.id.name));
        return Page::missing("placement", name, similar, reading.finish());
    };
    let Detail { picks, timeline, .. } = reading.detail(&fleet, placement).await;
    let is_shown = |member: &str| only.is_empty() || member == only;
    let content = html! {
        h1 { (name) " " (parts::state(placement.state)) }
        p #verdict {
            (placement.long_summary()) " · " (placement.id.kind()) " of " (placement.id.api.name())
            @for module in &placement.modules { " · places the Module " (module_link(module)) }
        }
        (parts::notes(&placement.notes))
        @if !only.is_empty() {
            p #narrowed { "This shows only " (only) ". " a href=(placement_address(&placement.id, "")) { "Show every member" } }
        }
        (troubles(placement, &is_shown, params, fleet.now))
        @if !timeline.is_empty() { section #rollout { h2 { "Rollout" } (steps(&timeline, fleet.now)) } }
        (members(placement, picks.iter().filter(|pick| is_shown(&pick.member)).collect(), params))
    };
    Page::new(FLEET, name, reading.finish(), content)
}

fn troubles(placement: &Placement, is_shown: &dyn Fn(&str) -> bool, params: &Params, now: Timestamp) -> Markup {
    let cells: Vec<_> =
        placement.cells.iter().filter(|(member, cell)| is_shown(member) && placement.has_news(cell)).collect();
    let paged = paging::page(cells, CARDS, "reports", params, |(_, cell)| cell.state <= State::Waiting);
    html! {
        @if !paged.items.is_empty() {
            section #troubles {
                h2 { "Where and why" }
                (paged.links)
                @for (member, cell) in paged.items {
                    div .card id={ "on-" (member) } {
                        h3 { (member_link(member)) " " (parts::state(cell.state)) (since(cell, now)) }
                        (report(cell))
                    }
                }
            }
        }
    }
}

pub fn since(cell: &Cell, now: Timestamp) -> Markup {
    html! { @if let Some(since) = cell.since.filter(|_| cell.state != State::Available) { " " small { "for " (age(since, now)) } } }
}

/// All that a member says of one placement.
pub fn report(cell: &Cell) -> Markup {
    html! {
        @if !cell.is_explained_by_troubles() && !cell.message.is_empty() { p { (prose(&cell.message)) } }
        @for trouble in &cell.troubles {
            p {
                strong { (trouble.object) } " " (trouble.kind.words())
                @if !trouble.message.is_empty() { ": " (trouble.message) }
            }
            @if !trouble.fields.is_empty() {
                small { "− on the hub, + on the member" }
                (parts::diff(&trouble.diff()))
            }
        }
        (parts::notes(&cell.warnings))
    }
}

/// Of a long list, those that are done or waiting give way to the others.
fn steps(all: &[Step], now: Timestamp) -> Markup {
    let mut shown: Vec<_> = (0..all.len()).collect();
    shown.sort_by_key(|index| std::cmp::Reverse(all[*index].state));
    shown.truncate(MAX_STEPS);
    shown.sort_unstable();
    html! {
        ol .timeline {
            @for step in shown.iter().map(|index| &all[*index]) {
                li {
                    strong { (step.title) } " " (marked(step.state.unwrap_or(State::Waiting), step.word()))
                    @if let Some(time) = step.time { " " small { (ago(time, now)) } }
                    @if !step.detail.is_empty() { div { (prose(&step.detail)) } }
                    @if !step.steps.is_empty() { (steps(&step.steps, now)) }
                }
            }
            @if all.len() > shown.len() { li { small { "and " (all.len() - shown.len()) " more" } } }
        }
    }
}

fn members(placement: &Placement, picks: Vec<&Pick>, params: &Params) -> Markup {
    let cell = |pick: &Pick| placement.cells.get(&pick.member);
    let is_well = |pick: &&Pick| cell(pick).is_none_or(|cell| cell.state == State::Available);
    let paged = paging::page(picks, paging::ROWS, "members", params, is_well);
    let rows = html! {
        @for pick in &paged.items {
            tr id={ "pick-" (pick.member) } {
                th scope="row" { (member_link(&pick.member)) }
                td { @if pick.is_picked { "picked" } @else { "not picked" } }
                td { @if let Some(cell) = cell(pick) { (parts::state(cell.state)) } }
                td .wide { (pick.reason) }
            }
        }
    };
    html! {
        section #picks {
            h2 { "Members" }
            (paged.links)
            (parts::table("Members", &["Member", "Decision", "State", "Reason"], rows))
        }
    }
}

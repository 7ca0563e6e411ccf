//! The grid of placements by members, and why whatever is not available is not.

use std::collections::BTreeSet;

use maud::{Markup, html};
use wasmfleet_fleet::api::FleetApi;
use wasmfleet_fleet::{Cell, Fleet, Kept, Member, MemberState, Placement, Reading, State};

use super::filters::{self, Selection};
use super::parts::{self, ago, count, member_link, placement_address, placement_link, prose};
use super::{FLEET, Page, paging};
use crate::params::Params;

const COLUMNS: usize = 20;
const MAX_REASONS: usize = 4;
const MAX_LABELS: usize = 4;

pub async fn page(mut reading: Reading<'_>, params: &Params) -> Page {
    let (fleet, kept) = (reading.fleet().await, reading.kept().await);
    let gaps = reading.finish();
    let content = html! {
        h1 { "Fleet" }
        @if !fleet.members.is_empty() || !fleet.placements.is_empty() {
            p #verdict { (verdict(&fleet)) }
            (filters::form(params))
            @match filters::apply(&fleet, params) {
                Ok(selection) => (overview(&fleet, selection, params)),
                Err(mistake) => p .notice.failed { (mistake) },
            }
        }
        @if gaps.is_empty() { (first_steps(&fleet)) }
        (kept_here(&kept))
    };
    Page::new(FLEET, "Fleet", gaps, content)
}

fn verdict(fleet: &Fleet) -> String {
    let available = fleet.placements.iter().filter(|placement| placement.state == State::Available).count();
    let ready = fleet.members.iter().filter(|member| member.state == MemberState::Ready).count();
    let parts = [
        (available, fleet.placements.len(), "placement", "available everywhere"),
        (ready, fleet.members.len(), "member", "ready"),
    ];
    let said = parts.iter().filter(|(_, all, ..)| *all > 0);
    said.map(|(some, all, noun, state)| format!("{some} of {} {state}", count(*all, noun)))
        .collect::<Vec<_>>()
        .join(" · ")
}

fn first_steps(fleet: &Fleet) -> Markup {
    html! {
        @if fleet.members.is_empty() {
            section #no-members .card {
                h2 { "This cluster has no members" }
                p { "If it is not your hub, start the dashboard with " code { "--context" } ". To make it one:" }
                ol {
                    li { "Run a host on it: " code .command { "wasmfleet run --preset hub --fleet-api v1beta1" } }
                    li { "Add a member: " code .command { "wasmfleet join NAME --member-kubeconfig FILE" } }
                }
                p { "For a fleet to try on this machine: " code .command { "wasmfleet up --fleet-api v1beta1" } }
            }
        } @else if fleet.placements.is_empty() {
            section #no-placements .card {
                h2 { "Nothing is placed yet" }
                p {
                    "Create a namespace with your application on the hub, and a ClusterResourcePlacement that selects it. "
                    code .command { "kubectl explain crp.spec" } " describes the fields."
                }
            }
        }
    }
}

fn overview(fleet: &Fleet, Selection { mut placements, members }: Selection, params: &Params) -> Markup {
    if members.is_empty() && placements.is_empty() {
        return html! { p { "Nothing matches the filters." } };
    }
    // Even on one page, these must not be beyond the edge of the screen. An ordinary rollout moves no column.
    placements.sort_by_key(|placement| placement.state < State::Held);
    let columns = paging::page(placements, COLUMNS, "placements", params, |it| it.state == State::Available);
    let troubled: Vec<_> = columns.items.iter().filter(|placement| placement.state != State::Available).collect();
    let is_well = |member: &&Member| {
        let mut cells = troubled.iter().filter_map(|placement| placement.cells.get(&member.name));
        member.state == MemberState::Ready && cells.all(|cell| cell.state <= State::Waiting)
    };
    let filtered: BTreeSet<_> = members.iter().map(|member| member.name.as_str()).collect();
    let rows = paging::page(members, paging::ROWS, "members", params, is_well);
    let has_both_apis = fleet.placements.windows(2).any(|pair| pair[0].id.api != pair[1].id.api);
    html! {
        (columns.links)
        (rows.links)
        div #grid .scroll role="region" aria-label="Placements by members" tabindex="0" {
            table {
                thead {
                    tr {
                        th scope="col" { "Member" }
                        @for placement in &columns.items {
                            th scope="col" id=(column_id(placement)) {
                                (placement_link(&placement.id))
                                @if has_both_apis { " " small { (placement.id.api.name()) } }
                                div { (parts::state(placement.state)) }
                                small { (placement.summary()) }
                            }
                        }
                    }
                }
                tbody {
                    @for member in &rows.items {
                        tr id={ "member-" (member.name) } {
                            th scope="row" { (row_header(member, fleet)) }
                            @for placement in &columns.items {
                                td id={ (column_id(placement)) "@" (member.name) } { (cell(placement, &member.name, placement.cells.get(&member.name))) }
                            }
                        }
                    }
                }
            }
        }
        (reasons(&columns.items, &rows.items, &filtered))
    }
}

fn column_id(placement: &Placement) -> String {
    let prefix = if placement.id.api == FleetApi::V1beta1 { "placement" } else { "v1alpha1" };
    format!("{prefix}-{}", placement.id.name)
}

fn row_header(member: &Member, fleet: &Fleet) -> Markup {
    let labels = member.own_labels();
    html! {
        (member_link(&member.name)) " " (parts::member_state(member))
        div { small {
            @match member.heartbeat {
                Some(time) => { "heartbeat " (ago(time, fleet.now)) },
                None => "no heartbeat",
            }
            @if let Some(capacity) = &member.capacity { " · " (capacity.describe()) }
        } }
        @for label in labels.iter().take(MAX_LABELS) { span .label { (label) } " " }
        @if labels.len() > MAX_LABELS { small { "and " (labels.len() - MAX_LABELS) " more" } }
    }
}

/// Only a cell with more to say is a link, which keeps the way through the grid short for the Tab key.
fn cell(placement: &Placement, member: &str, cell: Option<&Cell>) -> Markup {
    html! {
        @match cell {
            None => small { "not picked" },
            Some(cell) if cell.state == State::Available && cell.warnings.is_empty() => (parts::state(cell.state)),
            Some(cell) => a href=(placement_address(&placement.id, member)) title=(cell.message) {
                (parts::state(cell.state))
                @if cell.serves_earlier { div { small { "earlier version is up" } } }
                @if !cell.warnings.is_empty() { div { small { "with a warning" } } }
            },
        }
    }
}

fn reasons(placements: &[&Placement], members: &[&Member], filtered: &BTreeSet<&str>) -> Markup {
    let explained: Vec<_> = placements
        .iter()
        .map(|it| (it, it.reasons_on(&|name| filtered.contains(name))))
        .filter(|(_, all)| !all.is_empty())
        .collect();
    let noted: Vec<_> = members.iter().filter(|member| !member.notes.is_empty()).collect();
    html! {
        @if !explained.is_empty() || !noted.is_empty() {
            section #reasons {
                h2 { "Where and why" }
                @for (placement, reasons) in explained {
                    div .card id={ "why-" (column_id(placement)) } {
                        h3 { (placement_link(&placement.id)) " " (parts::state(placement.state)) }
                        (parts::notes(&reasons[..reasons.len().min(MAX_REASONS)]))
                        @if reasons.len() > MAX_REASONS { small { "and " (reasons.len() - MAX_REASONS) " more" } }
                    }
                }
                @for member in noted {
                    div .card id={ "why-member-" (member.name) } {
                        h3 { "Member " (member_link(&member.name)) " " (parts::member_state(member)) }
                        (parts::notes(&member.notes))
                    }
                }
            }
        }
    }
}

fn kept_here(kept: &[Kept]) -> Markup {
    html! {
        @if !kept.is_empty() {
            section #kept {
                h2 { "Kept on this cluster" }
                ul .notes { @for Kept { work, message } in kept { li { strong { (work) } ": " (prose(message)) } } }
            }
        }
    }
}

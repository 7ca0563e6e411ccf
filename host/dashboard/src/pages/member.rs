//! One member, and every placement on it.

use maud::html;
use wasmfleet_clusters::text::suggestion;
use wasmfleet_fleet::{Reading, State};

use super::parts::{self, ago, placement_link};
use super::{FLEET, Page, paging, placement};
use crate::params::Params;

pub async fn page(mut reading: Reading<'_>, params: &Params) -> Page {
    let (name, fleet) = (params.get("name"), reading.fleet().await);
    let gaps = reading.finish();
    let Some(member) = fleet.member(name) else {
        return Page::missing("member", name, suggestion(name, fleet.members.iter().map(|it| &it.name)), gaps);
    };
    let placed = fleet.placed_on(name);
    let placed = paging::page(placed, paging::ROWS, "placements", params, |(_, cell)| cell.state == State::Available);
    let rows = html! {
        @for (id, cell) in &placed.items {
            tr id={ (id.api.name()) "-" (id.name) } {
                th scope="row" { (placement_link(id)) " " small { (id.api.name()) } }
                td { (parts::state(cell.state)) (placement::since(cell, fleet.now)) }
                td .wide { (placement::report(cell)) }
            }
        }
    };
    let content = html! {
        h1 { (name) " " (parts::member_state(member)) }
        (parts::notes(&member.notes))
        dl {
            dt { "Heartbeat" }
            dd { @match member.heartbeat { Some(time) => (ago(time, fleet.now)), None => "none" } }
            @if let Some(capacity) = &member.capacity { dt { "Capacity" } dd { (capacity.describe()) } }
            dt { "Registered as" }
            dd { (member.registered_as.join(", ")) }
            @for (title, values) in [("Labels", &member.own_labels()), ("Taints", &member.taints)] {
                dt { (title) }
                dd { @for value in values { span .label { (value) } " " } @if values.is_empty() { "none" } }
            }
        }
        section #placements {
            h2 { "Placements" }
            (placed.links)
            @if placed.items.is_empty() {
                p { "No placement has picked it." }
            } @else {
                (parts::table("Placements", &["Placement", "State", "Details"], rows))
            }
        }
        @let properties = member.properties();
        @if !properties.is_empty() {
            section #properties {
                h2 { "Properties" }
                dl { @for (name, value) in properties { dt { (name) } dd { (value) } } }
            }
        }
    };
    Page::new(FLEET, name, gaps, content)
}

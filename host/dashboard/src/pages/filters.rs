//! The filters of the fleet's grid.

use maud::{Markup, html};
use wasmfleet_clusters::Selector;
use wasmfleet_fleet::api::FleetApi;
use wasmfleet_fleet::{Fleet, Member, MemberState, Placement, State};

use crate::params::Params;

const KEYS: [&str; 5] = ["placement", "member", "labels", "state", "api"];
const APIS: [FleetApi; 2] = [FleetApi::V1beta1, FleetApi::V1alpha1];

pub struct Selection<'a> {
    pub placements: Vec<&'a Placement>,
    pub members: Vec<&'a Member>,
}

fn one_of<T: Copy>(params: &Params, key: &str, all: &[T], word: fn(T) -> &'static str) -> Result<Option<T>, String> {
    match params.get(key) {
        "" => Ok(None),
        given => {
            all.iter().copied().find(|it| word(*it) == given).map(Some).ok_or(format!("There is no {key} {given}"))
        }
    }
}

/// Fails with a message about a filter that cannot be read.
pub fn apply<'a>(fleet: &'a Fleet, params: &Params) -> Result<Selection<'a>, String> {
    let state = one_of(params, "state", &State::ALL, State::word)?;
    let api = one_of(params, "api", &APIS, FleetApi::name)?;
    let labels: Selector =
        params.get("labels").parse().map_err(|error| format!("The labels cannot be read: {error}"))?;
    let [placement_part, member_part] = ["placement", "member"].map(|key| params.get(key).to_lowercase());

    let mut members: Vec<_> = fleet.members.iter().filter(|member| member.name.contains(&member_part)).collect();
    members.retain(|member| labels.matches_labels(|key| member.labels.get(key).map(String::as_str)));
    let mut placements: Vec<&Placement> = fleet.placements.iter().map(AsRef::as_ref).collect();
    placements.retain(|it| it.id.name.contains(&placement_part) && api.is_none_or(|api| api == it.id.api));
    if let Some(state) = state {
        placements.retain(|placement| placement.has(state));
        let is_so = |placement: &&Placement, member: &Member| {
            placement.cells.get(&member.name).is_some_and(|cell| cell.state == state)
        };
        members.retain(|member| {
            (state == State::Silent && member.state == MemberState::Silent)
                || placements.iter().any(|it| is_so(it, member))
        });
    }
    Ok(Selection { placements, members })
}

pub fn form(params: &Params) -> Markup {
    let choice = |label: &str, key: &str, words: &[&str]| {
        html! {
            label {
                (label)
                select name=(key) {
                    option value="" { "any" }
                    @for word in words { option selected[*word == params.get(key)] { (word) } }
                }
            }
        }
    };
    html! {
        form #filters role="search" action="./" {
            label { "Placement" input name="placement" value=(params.get("placement")); }
            label { "Member" input name="member" value=(params.get("member")); }
            label { "Member's labels" input name="labels" value=(params.get("labels")) placeholder="region=eu"; }
            (choice("State", "state", &State::ALL.map(State::word)))
            (choice("API", "api", &APIS.map(FleetApi::name)))
            button { "Filter" }
            @if KEYS.iter().any(|key| !params.get(key).is_empty()) { a href="./" { "Clear" } }
        }
    }
}

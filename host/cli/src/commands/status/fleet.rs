//! Members and placements as text. With no `now`, ages are left out.

use k8s_openapi::jiff::Timestamp;
use wasmfleet_fleet::{Cell, Detail, Fleet, Member, MemberState, PlacementId, State, Step, age};

use crate::output::table;

const MAX_ROWS: usize = 30;
const MAX_REASONS: usize = 5;

fn ago(time: Option<Timestamp>, now: Option<Timestamp>) -> String {
    time.zip(now).map_or("-".into(), |(time, now)| format!("{} ago", age(time, now)))
}

/// Further lines are indented more, so that a cluster's text cannot be mistaken for a line of ours.
fn indented(depth: usize, text: &str) -> String {
    let margin = "  ".repeat(depth);
    format!("\n{margin}{}", text.replace('\n', &format!("\n{margin}  | ")))
}

/// Returns those to show, and a line about the others. Those with a problem are never the ones left out.
fn first_rows<T>(all: &[T], is_well: impl Fn(&T) -> bool) -> (Vec<&T>, String) {
    let mut shown: Vec<_> = all.iter().collect();
    if all.len() <= MAX_ROWS {
        return (shown, String::new());
    }
    shown.sort_by_key(|item| is_well(item));
    let rest = shown.split_off(MAX_ROWS);
    let unwell = rest.iter().filter(|item| !is_well(item)).count();
    (shown, format!("\nand {} more, {unwell} of them with a problem; -o json has all", rest.len()))
}

fn member_state(member: &Member) -> String {
    format!("{}{}", member.state.word(), if member.is_cordoned { ", cordoned" } else { "" })
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

fn capacity(member: &Member) -> String {
    member.capacity.as_ref().map_or("-".into(), |capacity| capacity.describe())
}

pub fn members(fleet: &Fleet, now: Option<Timestamp>) -> String {
    if fleet.members.is_empty() {
        return String::new();
    }
    let (shown, rest) = first_rows(&fleet.members, |it| it.state == MemberState::Ready && it.notes.is_empty());
    let row = |it: &&Member| {
        [it.name.clone(), member_state(it), ago(it.heartbeat, now), capacity(it), or_dash(it.own_labels().join(","))]
    };
    let mut text = table(["MEMBER", "STATE", "HEARTBEAT", "CAPACITY", "LABELS"], shown.iter().map(row)) + &rest;
    for member in shown {
        text.extend(member.notes.iter().map(|note| indented(1, &format!("{}: {note}", member.name))));
    }
    text
}

/// With its API, if the other has a placement of that name too.
pub fn label(id: &PlacementId, fleet: &Fleet) -> String {
    let has_namesake = fleet.placements.iter().any(|other| other.id.name == id.name && other.id.api != id.api);
    if has_namesake { format!("{} ({})", id.name, id.api.name()) } else { id.name.clone() }
}

pub fn placements(fleet: &Fleet) -> String {
    if fleet.placements.is_empty() {
        return String::new();
    }
    let mut explained: Vec<_> = fleet.placements.iter().map(|placement| (placement, placement.reasons())).collect();
    if explained.len() > MAX_ROWS {
        // Many warnings or ordinary rollouts must not crowd out one failure.
        explained.sort_by_key(|(placement, _)| placement.state < State::Held);
    }
    let (shown, rest) = first_rows(&explained, |(it, reasons)| it.state == State::Available && reasons.is_empty());
    let rows = shown
        .iter()
        .map(|(it, _)| [it.id.name.clone(), it.id.api.name().into(), it.state.word().into(), it.long_summary()]);
    let mut text = table(["PLACEMENT", "API", "STATE", "MEMBERS"], rows) + &rest;
    for (placement, reasons) in shown {
        let (name, label) = (&placement.id.name, label(&placement.id, fleet));
        text.extend(reasons.iter().take(MAX_REASONS).map(|reason| indented(1, &format!("{label}: {reason}"))));
        if reasons.len() > MAX_REASONS {
            text += &indented(1, &format!("{label}: and more, in `wasmfleet status placement/{name}`"));
        }
    }
    text
}

/// A paragraph under the heading, or nothing if all is well.
fn report(heading: &str, cell: &Cell) -> String {
    if cell.state == State::Available && cell.warnings.is_empty() {
        return String::new();
    }
    let mut text = format!("\n\n{heading}: {}", cell.state.word());
    if !cell.is_explained_by_troubles() && !cell.message.is_empty() {
        text += &indented(1, &cell.message);
    }
    for trouble in &cell.troubles {
        let cause = if trouble.message.is_empty() { String::new() } else { format!(": {}", trouble.message) };
        text += &indented(1, &format!("{} {}{cause}", trouble.object, trouble.kind.words()));
        if !trouble.fields.is_empty() {
            text += &indented(2, "(- on the hub, + on the member)");
            text.extend(trouble.diff().lines().map(|line| indented(2, line)));
        }
    }
    text.extend(cell.warnings.iter().map(|warning| indented(1, warning)));
    text
}

fn timeline(steps: &[Step], depth: usize, now: Option<Timestamp>) -> String {
    let mut text = String::new();
    for step in steps {
        let time = step.time.zip(now).map(|_| format!(", {}", ago(step.time, now))).unwrap_or_default();
        let detail = if step.detail.is_empty() { String::new() } else { format!(". {}", step.detail) };
        text += &indented(depth, &format!("{}: {}{time}{detail}", step.title, step.word()));
        text += &timeline(&step.steps, depth + 1, now);
    }
    text
}

pub fn placement(Detail { placement, picks, timeline: steps }: &Detail, now: Option<Timestamp>) -> String {
    let id = &placement.id;
    let mut text = format!(
        "{} {} ({}): {}, {}",
        id.kind(),
        id.name,
        id.api.name(),
        placement.state.word(),
        placement.long_summary()
    );
    text.extend(placement.notes.iter().map(|note| indented(1, note)));
    let rows = picks.iter().map(|pick| {
        let cell = placement.cells.get(&pick.member);
        let state = cell.map_or("not picked", |cell| cell.state.word());
        [pick.member.clone(), state.into(), ago(cell.and_then(|cell| cell.since), now), pick.reason.clone()]
    });
    if !picks.is_empty() {
        text += &format!("\n\n{}", table(["MEMBER", "STATE", "SINCE", "WHY IT IS OR IS NOT PICKED"], rows));
    }
    if !steps.is_empty() {
        text += &format!("\n\nRollout{}", timeline(steps, 1, now));
    }
    let with_news = placement.cells.iter().filter(|(_, cell)| placement.has_news(cell));
    text.extend(with_news.map(|(member, cell)| report(&format!("On {member}"), cell)));
    text
}

pub fn member(member: &Member, fleet: &Fleet, now: Option<Timestamp>) -> String {
    let mut text = format!("Member {}: {}", member.name, member_state(member));
    text.extend(member.notes.iter().map(|note| indented(1, note)));
    text.push('\n');
    for (name, value) in [
        ("Heartbeat", ago(member.heartbeat, now)),
        ("Capacity", capacity(member)),
        ("Labels", member.own_labels().join(", ")),
        ("Taints", member.taints.join(", ")),
        ("Registered as", member.registered_as.join(", ")),
    ] {
        text += &indented(0, &format!("{name:15} {}", or_dash(value)));
    }
    let placed = fleet.placed_on(&member.name);
    if placed.is_empty() {
        return text + "\n\nNo placement has picked it.";
    }
    let rows = placed
        .iter()
        .map(|(id, it)| [id.name.clone(), id.api.name().into(), it.state.word().into(), ago(it.since, now)]);
    text += &format!("\n\n{}", table(["PLACEMENT", "API", "STATE", "SINCE"], rows));
    text.extend(placed.iter().map(|(id, cell)| report(&label(id, fleet), cell)));
    text
}

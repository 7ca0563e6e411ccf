//! What several pages show.

use k8s_openapi::jiff::Timestamp;
use maud::{Markup, html};
use wasmfleet_fleet::{Member, MemberState, PlacementId, State, age};

use crate::params::link;

const COMMANDS: [&str; 3] = ["kubectl annotate ", "wasmfleet approve ", "wasmfleet rollout "];

/// The state's shape and colour, with any word.
pub fn marked(state: State, word: &str) -> Markup {
    html! { span class={ "state " (state.word().replace(' ', "-")) } { (word) } }
}

pub fn state(state: State) -> Markup {
    marked(state, state.word())
}

pub fn member_state(member: &Member) -> Markup {
    let like = match member.state {
        MemberState::Ready => State::Available,
        MemberState::Joining | MemberState::Leaving => State::RollingOut,
        MemberState::Left | MemberState::Unknown => State::Waiting,
        MemberState::Unhealthy => State::Failed,
        MemberState::Silent => State::Silent,
    };
    html! { (marked(like, member.state.word())) @if member.is_cordoned { " " (marked(State::Held, "cordoned")) } }
}

pub fn ago(time: Timestamp, now: Timestamp) -> Markup {
    html! { time datetime=(time) title=(time) { (age(time, now)) " ago" } }
}

/// For a time as a status has it.
pub fn ago_from(time: &str, now: Timestamp) -> Markup {
    time.parse().map_or_else(|_| html! { (time) }, |time| ago(time, now))
}

pub fn placement_address(id: &PlacementId, member: &str) -> String {
    link("placement", &[("name", &id.name), ("api", id.api.name()), ("member", member)])
}

pub fn placement_link(id: &PlacementId) -> Markup {
    html! { a href=(placement_address(id, "")) { (id.name) } }
}

pub fn member_link(name: &str) -> Markup {
    html! { a href=(link("member", &[("name", name)])) { (name) } }
}

pub fn module_link(name: &str) -> Markup {
    html! { a href=(link("module", &[("name", name)])) { (name) } }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A message, with the commands in it set apart so that they can be copied.
pub fn prose(text: &str) -> Markup {
    let Some(start) = COMMANDS.iter().filter_map(|command| text.find(command)).min() else { return html! { (text) } };
    let (before, rest) = text.split_at(start);
    let end = [". ", ", ", " (", "; ", "`", "\n"].iter().filter_map(|end| rest.find(end)).min();
    let (command, after) = rest.split_at(end.unwrap_or(rest.len()));
    // The message may come from a member or a guest, so nothing that a shell would act on is offered.
    if !command.chars().all(|c| c.is_ascii_alphanumeric() || " ._=/-".contains(c)) {
        return html! { (text) };
    }
    let shown = if command.starts_with("wasmfleet") {
        on_this_cluster(command)
    } else {
        html! { code .command { (command) } }
    };
    html! { (before) (shown) (prose(after)) }
}

/// The page's frame fills in the flags that choose the dashboard's cluster.
pub fn on_this_cluster(command: &str) -> Markup {
    html! { code .command { (command) (target_flags("")) } }
}

pub fn target_flags(flags: &str) -> Markup {
    html! { span .target { (flags) } }
}

pub fn notes(notes: &[String]) -> Markup {
    html! { @if !notes.is_empty() { ul .notes { @for note in notes { li { (prose(note)) } } } } }
}

pub fn diff(text: &str) -> Markup {
    html! {
        pre .diff {
            @for line in text.lines() {
                @match line.chars().next() {
                    Some('+') => ins { (line) },
                    Some('-') => del { (line) },
                    Some('@') => span .muted { (line) },
                    _ => span { (line) },
                }
            }
        }
    }
}

/// It scrolls by itself if it is too wide, also by keyboard. On a phone, each row wraps instead.
pub fn table(name: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        div .scroll.list role="region" aria-label=(name) tabindex="0" {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody { (rows) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_plain_command_is_set_apart_and_the_rest_stays_text() {
        let shown = super::prose("<b>. Run: kubectl annotate crp a.b c=d. Or wasmfleet approve a && reboot");
        assert_eq!(
            shown.into_string(),
            "&lt;b&gt;. Run: <code class=\"command\">kubectl annotate crp a.b c=d</code>. \
             Or wasmfleet approve a &amp;&amp; reboot"
        );
    }
}

//! A key's recent reconciles, and what will give it the next.

use std::time::Duration;

use wasmfleet_clusters::{Awaited, Interest, Paths, Selector, Target};

use crate::api::{Explanation, Waiting};
use crate::context::ModuleContext;
use crate::context::history::place;
use crate::queue::Position;
use crate::util::key::Key;
use crate::util::mask::Mask;

const MAX_KEYS: usize = 16;
const MAX_CALLS: usize = 32;
const MAX_AWAITED: usize = 50;

/// A name alone also stands for that name in every namespace.
pub(super) fn explain(module: &ModuleContext, wanted: &str, show_secrets: bool) -> Explanation {
    let is_wanted = |key: &str| key == wanted || key.split_once('/').is_some_and(|(_, name)| name == wanted);
    let mut traces = module.history.traces(is_wanted);
    // One mask for all, since a reconcile can show a value that only an earlier one knew to be a Secret's.
    let mut mask = Mask::default();
    for trace in &traces {
        trace.add_secrets_to(&mut mask);
    }
    traces.drain(..traces.len().saturating_sub(MAX_CALLS));
    let mask = if show_secrets { None } else { Some(&mask) };

    let mut keys = module.queue.keys();
    keys.retain(|key| is_wanted(&key.object.to_string()));
    keys.sort();
    let waiting = |key: &Key| Waiting {
        controller: key.controller.name.clone(),
        key: key.object.to_string(),
        r#for: awaited(module, key).iter().map(|text| mask.map_or(text.clone(), |mask| mask.text(text))).collect(),
    };
    Explanation {
        calls: traces.iter().map(|trace| trace.report(mask)).collect(),
        waiting: keys.iter().take(MAX_KEYS).map(waiting).collect(),
    }
}

fn awaited(module: &ModuleContext, key: &Key) -> Vec<String> {
    let timer = match module.queue.position(key) {
        Some(Position::Running(_)) => return vec!["the end of the reconcile that is under way".into()],
        Some(Position::Queued) => return vec!["its turn in the queue".into()],
        Some(Position::Timed(due)) => {
            let left = Duration::from_secs(due.saturating_duration_since(module.clock.now()).as_secs());
            Some(format!("its timer, in {}", humantime::format_duration(left)))
        }
        Some(Position::Idle) | None => None,
    };
    let reads = module.key_states.lock().awaited_by(key);
    let mut reads: Vec<_> = reads.iter().map(describe).collect();
    reads.sort();
    let more = reads.split_off(reads.len().min(MAX_AWAITED)).len();
    let own = "a change of its own object".to_owned();
    timer.into_iter().chain([own]).chain(reads).chain((more > 0).then(|| format!("{more} more reads"))).collect()
}

fn describe(awaited: &Awaited) -> String {
    let (watched, Interest { target, wake_on }) = match awaited {
        Awaited::Signal(event) => return format!("news that {event}"),
        Awaited::Change(watched, interest) => (watched, &**interest),
    };
    let any = |selector: &Selector, within: Option<String>| {
        let with = Some(selector.to_string()).filter(|text| !text.is_empty()).map(|text| format!(" with {text}"));
        let within = within.map(|names| format!(" in {names}"));
        format!("any {}{}{}", watched.kind.kind, with.unwrap_or_default(), within.unwrap_or_default())
    };
    let objects = match target {
        Target::One(key) => format!("{} {key}", watched.kind.kind),
        Target::Many { namespace, selector } => any(selector, namespace.clone()),
        Target::Among { namespaces, selector } => any(selector, Some(format!("{} namespaces", namespaces.len()))),
    };
    format!("a change of {objects}{}{}", place(watched), paths(wake_on))
}

fn paths(paths: &Paths) -> String {
    match paths.pointers() {
        _ if paths.is_whole() => String::new(),
        pointers if pointers.is_empty() => ", if it comes or goes".into(),
        pointers => format!(", at {}", pointers.join(", ")),
    }
}

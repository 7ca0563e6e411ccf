//! Modules as text.

use wasmfleet_engine::api::{Module, PASSING, READY, Record, SYNCED};
use wasmfleet_fleet::modules::{notes, progress, running_source, source};

use crate::output;

pub fn text(modules: &[&Module], with_history: bool) -> String {
    let mut text =
        output::table(["NAME", "READY", "SYNCED", "PASSING", "REVISION", "SOURCE"], modules.iter().copied().map(row));
    let notes: Vec<_> = modules
        .iter()
        .flat_map(|module| {
            progress(module).into_iter().chain(notes(module)).map(|note| format!("{}: {note}", module.name()))
        })
        .collect();
    if !notes.is_empty() {
        text += &format!("\n\n{}", notes.join("\n"));
    }
    if with_history && !modules[0].status.revisions.history.is_empty() {
        text += &format!("\n\n{}", history(modules[0]));
    }
    text
}

fn row(module: &Module) -> [String; 6] {
    let condition = |name: &str| match module.status.condition(name) {
        Some(condition) if module.is_observed() => format!("{:?}", condition.status),
        _ => "-".to_owned(),
    };
    let active = module.status.revisions.active.as_ref();
    let source = source(running_source(module));
    [
        module.name().into(),
        condition(READY),
        condition(SYNCED),
        condition(PASSING),
        active.map_or("-".into(), |active| active.id.clone()),
        source,
    ]
}

fn history(module: &Module) -> String {
    let revisions = &module.status.revisions;
    let row = |record: &Record, outcome: String| {
        [record.id.clone(), record.since.clone(), outcome, source(&record.revision.source)]
    };
    let past = revisions.history.iter().map(|past| row(&past.record, format!("{:?}", past.outcome)));
    output::table(
        ["REVISION", "SINCE", "OUTCOME", "SOURCE"],
        revisions.active.iter().map(|active| row(active, "Active".into())).chain(past),
    )
}

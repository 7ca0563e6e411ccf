//! A command line that a release took is still taken, and means the same.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, CommandFactory};
use serde::{Deserialize, Serialize};

use crate::releases::{assert_caught, assert_kept, is_recording, objects, releases, text};
use wasmfleet::Cli;

/// A flag or a positional argument, as `commands.jsonl` has it.
#[derive(Serialize, Deserialize)]
struct Argument {
    command: String,
    /// Such as `--output` and `-o`, or `#1` for the first positional one.
    names: Vec<String>,
    /// How it takes its values.
    form: String,
    repeats: bool,
    required: bool,
    /// None means any.
    values: BTreeSet<String>,
    defaults: Vec<String>,
    variable: Option<String>,
    conflicts: BTreeSet<String>,
}

fn names(argument: &Arg) -> Vec<String> {
    let long = argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
    let short = argument.get_short().into_iter().chain(argument.get_all_short_aliases().unwrap_or_default());
    let flags = long.map(|long| format!("--{long}")).chain(short.map(|short| format!("-{short}")));
    flags.chain(argument.get_index().map(|index| format!("#{index}"))).collect()
}

fn describe(name: &str, command: &Command, argument: &Arg) -> Argument {
    let (count, choices) = (argument.get_num_args().unwrap(), argument.get_possible_values());
    // Only one of the two need say so.
    let conflicts = |other: &&Arg| {
        [(argument, *other), (*other, argument)].iter().any(|(a, b)| command.get_arg_conflicts_with(a).contains(b))
    };
    let equals = argument.is_require_equals_set().then(|| " after =".to_owned());
    let delimiter = argument.get_value_delimiter().map(|delimiter| format!(", split at '{delimiter}'"));
    Argument {
        command: name.into(),
        names: names(argument),
        form: [format!("takes {count}")].into_iter().chain(equals).chain(delimiter).collect(),
        repeats: matches!(argument.get_action(), ArgAction::Append | ArgAction::Count),
        required: argument.is_required_set(),
        values: choices.iter().flat_map(|choice| choice.get_name_and_aliases()).map(Into::into).collect(),
        defaults: argument.get_default_values().iter().map(|value| value.display().to_string()).collect(),
        variable: argument.get_env().map(|name| name.display().to_string()),
        conflicts: command.get_arguments().filter(conflicts).flat_map(names).collect(),
    }
}

/// Of the command and all below it, under each of their names. Every command has one at least, its `--help`.
fn arguments(name: &str, command: &Command, with_hidden: bool) -> Vec<Argument> {
    let own = command.get_arguments().filter(|argument| with_hidden || !argument.is_hide_set());
    let mut found: Vec<_> = own.map(|argument| describe(name, command, argument)).collect();
    for inner in command.get_subcommands().filter(|inner| with_hidden || !inner.is_hide_set()) {
        for word in inner.get_all_aliases().chain([inner.get_name()]) {
            found.extend(arguments(&format!("{name} {word}"), inner, with_hidden));
        }
    }
    found
}

fn surface(mut cli: Command, with_hidden: bool) -> Vec<Argument> {
    cli.build();
    arguments("wasmfleet", &cli, with_hidden)
}

fn by_name(arguments: &[Argument]) -> BTreeMap<(&str, &str), &Argument> {
    let named = arguments.iter().flat_map(|argument| argument.names.iter().map(move |name| (name, argument)));
    named.map(|(name, argument)| ((&*argument.command, &**name), argument)).collect()
}

fn changes(old: &[Argument], new: &[Argument]) -> Vec<String> {
    let (old, new, mut found) = (by_name(old), by_name(new), Vec::new());
    for (&(command, name), was) in &old {
        let Some(is) = new.get(&(command, name)) else {
            found.push(format!("{command} {name} has gone"));
            continue;
        };
        let is_new_conflict = |other: &String| old.contains_key(&(command, other)) && !was.conflicts.contains(other);
        let takes_fewer = !is.values.is_empty() && (was.values.is_empty() || !is.values.is_superset(&was.values));
        let causes = [
            (!is.names.contains(&was.names[0]), "names another argument"),
            (is.form != was.form, "takes its values in another form"),
            (was.repeats && !is.repeats, "cannot be repeated"),
            (takes_fewer, "takes fewer values"),
            (is.defaults != was.defaults, "has another default"),
            (was.variable.is_some() && is.variable != was.variable, "has lost its environment variable"),
            (is.conflicts.iter().any(is_new_conflict), "has a new conflict"),
        ];
        found.extend(causes.iter().filter(|(holds, _)| *holds).map(|(_, cause)| format!("{command} {name} {cause}")));
    }
    for (&(command, name), _) in new.iter().filter(|(_, is)| is.required) {
        let was_required = |name: &String| old.get(&(command, name)).is_some_and(|was| was.required);
        if old.contains_key(&(command, "--help")) && !new[&(command, name)].names.iter().any(was_required) {
            found.push(format!("{command} {name} is newly required"));
        }
    }
    found
}

/// clap does not tell a value's range, or that one flag needs another. So whole lines are tried too.
fn command_lines(release: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for line in text(&release.join("command-lines.txt")).lines().filter(|line| !line.starts_with('#')) {
        let (head, words) = line.split_once(" | ").unwrap_or((line, ""));
        lines.push(format!("wasmfleet {head}"));
        lines.extend(words.split_whitespace().map(|word| format!("wasmfleet {head} {word}")));
    }
    lines
}

fn released(release: &Path) -> Vec<Argument> {
    serde_json::from_value(objects(&release.join("commands.jsonl")).into()).unwrap()
}

fn breaks(release: &Path, mut cli: Command) -> Vec<String> {
    let mut found = changes(&released(release), &surface(cli.clone(), true));
    for line in command_lines(release) {
        if let Err(error) = cli.try_get_matches_from_mut(line.split(' '))
            && !matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion)
        {
            found.push(format!("`{line}` is refused: {}", error.kind()));
        }
    }
    found
}

/// After writing the surface of one that is being recorded.
fn recorded_releases() -> Vec<std::path::PathBuf> {
    static WRITTEN: std::sync::Once = std::sync::Once::new();
    if is_recording() {
        let line = |argument| serde_json::to_string(&argument).unwrap() + "\n";
        let lines: String = surface(Cli::command(), false).into_iter().map(line).collect();
        WRITTEN.call_once(|| std::fs::write(releases()[0].join("commands.jsonl"), lines).unwrap());
    }
    releases()
}

#[test]
fn every_command_line_of_each_release_is_still_taken() {
    for release in recorded_releases() {
        assert_kept(&release, &breaks(&release, Cli::command()));
        let lines = command_lines(&release);
        for Argument { command, names, .. } in released(&release) {
            let uses_it = |line: &String| {
                line.starts_with(&command) && line.split([' ', '=']).any(|word| names.iter().any(|name| name == word))
            };
            let is_flag = names[0].starts_with("--") && names[0] != "--help";
            assert!(!is_flag || lines.iter().any(uses_it), "command-lines.txt lacks {command} {}", names[0]);
        }
    }
}

fn with_flag(command: &str, id: &str, change: fn(Arg) -> Arg) -> Command {
    Cli::command().mut_subcommand(command, |command| command.mut_arg(id, change))
}

fn with_new(command: &str, argument: Arg) -> Command {
    Cli::command().mut_subcommand(command, |command| command.arg(argument))
}

#[test]
fn a_breaking_change_to_a_command_is_caught() {
    let release = &recorded_releases()[0];
    for (cli, cause) in [
        (Cli::command().mut_subcommand("promote", |command| command.name("advance")), "promote --help has gone"),
        (with_flag("deploy", "shadow", |flag| flag.long("candidate")), "deploy --shadow has gone"),
        (with_flag("status", "output", |flag| flag.short('f')), "status -o has gone"),
        (with_flag("status", "output", |flag| flag.value_parser(["json"])), "status --output takes fewer values"),
        (with_flag("run", "namespace", |flag| flag.value_parser(["a"])), "run --namespace takes fewer values"),
        (with_flag("up", "members", |flag| flag.default_value("3")), "up --members has another default"),
        (with_flag("run", "precompiled_dir", |flag| flag.env("OTHER")), "has lost its environment variable"),
        (with_flag("run", "preset", |flag| flag.action(ArgAction::Set)), "run --preset cannot be repeated"),
        (with_flag("run", "allow_egress", |flag| flag.value_delimiter(';')), "in another form"),
        (with_flag("deploy", "yes", |flag| flag.conflicts_with("shadow")), "deploy --shadow has a new conflict"),
        (with_flag("deploy", "name", |flag| flag.required(true)), "deploy --name is newly required"),
        (with_new("up", Arg::new("zone").long("zone").required(true)), "up --zone is newly required"),
        (with_flag("deploy", "shadow", |flag| flag.requires("name")), "`wasmfleet deploy --shadow` is refused"),
        (
            with_flag("up", "members", |flag| flag.value_parser(clap::value_parser!(u8).range(1..=8))),
            "`wasmfleet up --members=32` is refused",
        ),
    ] {
        assert_caught(&breaks(release, cli), cause);
    }
}

#[test]
fn commands_flags_and_values_may_be_added_or_renamed_with_an_alias() {
    let release = &recorded_releases()[0];
    for cli in [
        Cli::command().subcommand(Command::new("planted").arg(Arg::new("name").required(true))),
        Cli::command().mut_subcommand("promote", |command| command.name("advance").alias("promote")),
        with_new("deploy", Arg::new("planted").long("planted").conflicts_with("shadow")),
        with_flag("deploy", "shadow", |flag| flag.long("planted").alias("shadow")),
        with_flag("status", "output", |flag| flag.value_parser(["json", "yaml", "planted"])),
    ] {
        assert_eq!(breaks(release, cli), [""; 0]);
    }
}

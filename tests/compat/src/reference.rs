//! Keeps the generated pages of docs/reference equal to what the code and the chart say.

use std::fmt::Write;

use clap::CommandFactory;
use serde_json::Value;

use crate::releases::{document, repository, text};

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

fn commands(page: &mut String) -> std::fmt::Result {
    for command in wasmfleet::Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
        assert!(
            command.get_after_help().is_some_and(|help| help.to_string().contains("Example")),
            "{command} has no example"
        );
        if !command.has_subcommands() {
            arguments(page, command.get_name(), command)?;
        }
        for inner in command.get_subcommands() {
            arguments(page, &format!("{command} {inner}"), inner)?;
        }
    }
    Ok(())
}

fn arguments(page: &mut String, name: &str, command: &clap::Command) -> std::fmt::Result {
    writeln!(
        page,
        "\n## wasmfleet {name}\n\n{}.\n\n| Argument | Default | Meaning |\n|---|---|---|",
        command.get_about().unwrap_or_default()
    )?;
    for argument in command.get_arguments() {
        let choices: Vec<_> =
            argument.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
        let own =
            argument.get_value_names().map_or(argument.get_id().as_str().to_uppercase(), |names| names[0].to_string());
        let value = if choices.is_empty() { own } else { choices.join("|") };
        let name = match argument.get_long() {
            Some(long) if argument.is_require_equals_set() => format!("--{long}[={value}]"),
            Some(long) if argument.get_action().takes_values() => format!("--{long} {value}"),
            Some(long) => format!("--{long}"),
            None => value,
        };
        let name = argument.get_short().map_or(name.clone(), |short| format!("-{short}, {name}"));
        let default: String =
            argument.get_default_values().iter().map(|value| format!("`{}`", value.display())).collect();
        let variable = argument.get_env().map(|name| format!(" (or `${}`)", name.display())).unwrap_or_default();
        writeln!(
            page,
            "| `{}` | {default} | {}{variable} |",
            cell(&name),
            cell(&argument.get_help().unwrap_or_default().to_string())
        )?;
    }
    Ok(())
}

/// A row for each field below this one.
fn fields(page: &mut String, root: &Value, path: &str, schema: &Value, values: &Value) -> std::fmt::Result {
    let resolved = |schema: &Value| {
        let mut whole = schema["$ref"]
            .as_str()
            .and_then(|to| root.pointer(to.trim_start_matches('#')))
            .cloned()
            .unwrap_or_default();
        json_patch::merge(&mut whole, schema);
        whole
    };
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (field, path) = (resolved(field), format!("{path}{name}"));
        let words = |list: &Value| {
            list.as_array().map(|words| {
                words
                    .iter()
                    .map(|word| word.as_str().map_or(word.to_string(), Into::into))
                    .collect::<Vec<_>>()
                    .join(", ")
            })
        };
        let sort =
            words(&field["enum"]).or(words(&field["type"])).unwrap_or(field["type"].as_str().unwrap_or("any").into());
        let default = [&values[name], &field["default"]]
            .into_iter()
            .find(|value| !value.is_null() && field["properties"].is_null());
        let default = default.map(|value| format!("`{}`", cell(&value.to_string()))).unwrap_or_default();
        writeln!(
            page,
            "| `{path}` | {} | {default} | {} |",
            cell(&sort),
            cell(field["description"].as_str().unwrap_or_default())
        )?;
        // These repeat fields that are listed already.
        if !["spec.candidate", "status.lastGood", "status.rejected", "status.history"].contains(&path.as_str()) {
            fields(page, root, &format!("{path}."), &field, &values[name])?;
            fields(page, root, &format!("{path}[]."), &resolved(&field["items"]), &Value::Null)?;
        }
    }
    Ok(())
}

const REGENERATE: &str = "WASMFLEET_REGENERATE=1 make unit ONLY=reference";
const FIELDS: &str = "\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n";

fn assert_current(name: &str, title: &str, body: &str) {
    let page = format!("# {title}\n\nThis page is generated, by `{REGENERATE}`.\n{body}");
    let file = repository().join("docs/reference").join(name);
    if std::env::var_os("WASMFLEET_REGENERATE").is_some() {
        std::fs::write(&file, &page).unwrap();
    }
    assert!(text(&file) == page, "{name} is outdated: run `{REGENERATE}`");
}

#[test]
fn the_page_of_commands_is_current() {
    let mut body = String::new();
    commands(&mut body).unwrap();
    assert_current("commands.md", "Commands", &body);
}

#[test]
fn the_page_of_chart_values_is_current() {
    let chart = repository().join("deploy/chart");
    let (schema, mut body) = (document(&chart.join("values.schema.json")), String::from(FIELDS));
    fields(&mut body, &schema, "", &schema, &document(&chart.join("values.yaml"))).unwrap();
    assert_current("chart-values.md", "The chart's values", &body);
}

#[test]
fn the_page_of_module_fields_is_current() {
    let (crd, mut body) = (document(&repository().join("host/engine/crds/modules.yaml")), String::from(FIELDS));
    let parts = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    for part in ["spec", "status"] {
        fields(&mut body, &crd, &format!("{part}."), &parts[part], &Value::Null).unwrap();
    }
    assert_current("module.md", "The Module's fields", &body);
}

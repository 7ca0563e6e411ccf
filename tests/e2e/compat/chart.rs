//! The chart still renders a release's values, and ignores none of them. Unit tests compare the schemas.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::releases::{assert_caught, assert_kept, document, entries, name, releases, repository, text};
use crate::support::host::tool;
use crate::support::scratch;

async fn render(chart: &Path, values: &Value) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    tool("helm", &["template", "wasmfleet", chart.to_str().unwrap(), "--values", file.path().to_str().unwrap()]).await
}

/// The values without each of their leaves in turn, and that leaf's path. A list is a leaf.
fn without_each(values: &Value) -> Vec<(String, Value)> {
    let mut found = Vec::new();
    for (name, value) in values.as_object().into_iter().flatten() {
        let mut rest = values.clone();
        if !value.is_object() {
            rest.as_object_mut().unwrap().remove(name);
            found.push((name.clone(), rest.clone()));
        }
        for (path, inner) in without_each(value) {
            rest[name] = inner;
            found.push((format!("{name}.{path}"), rest.clone()));
        }
    }
    found
}

async fn breaks(chart: &Path, values: &Value) -> Vec<String> {
    let whole = render(chart, values).await;
    if let Err(cause) = whole {
        return vec![format!("the values are refused: {cause}")];
    }
    assert_eq!(render(chart, values).await, whole, "with a chart that renders at random, any value would seem heeded");
    let mut found = Vec::new();
    for (path, rest) in without_each(values) {
        if render(chart, &rest).await == whole {
            found.push(format!("{path} is ignored"));
        }
    }
    found
}

#[tokio::test]
async fn the_chart_heeds_every_value_of_each_release() {
    for release in releases() {
        for file in entries(&release.join("chart/uses")) {
            let found = breaks(&repository().join("deploy/chart"), &document(&file)).await;
            assert_kept(&release, &found.iter().map(|cause| format!("{}: {cause}", name(&file))).collect::<Vec<_>>());
        }
    }
}

#[tokio::test]
async fn a_template_that_ignores_or_refuses_a_value_is_caught_and_one_that_adds_an_object_is_not() {
    let chart = scratch("compat-chart");
    assert!(
        Command::new("cp").arg("-RLT").arg(repository().join("deploy/chart")).arg(&chart).status().unwrap().success()
    );
    let values = serde_json::json!({"replicas": 3, "log": {"level": "debug"}});
    let file = chart.join("templates/deployment.yaml");
    let template = text(&file);
    let with = async |template: String| {
        fs::write(&file, template).unwrap();
        breaks(&chart, &values).await
    };
    assert_caught(&with(template.replace(".Values.replicas", "2")).await, "replicas is ignored");
    assert_caught(&with(template.replace(".Values.log.level", ".Values.logLevel")).await, "log.level is ignored");
    assert_caught(&with(format!("{template}{{{{ required \"planted\" .Values.class }}}}")).await, "refused");
    assert_eq!(
        with(format!("{template}\n---\n{{apiVersion: v1, kind: Secret, metadata: {{name: a}}}}")).await,
        [""; 0]
    );
}

//! A key's recent reconciles. Asking creates an Inquiry, so this page asks once and is not kept current.

use std::sync::Arc;

use maud::{Markup, html};
use wasmfleet_clusters::Cluster;
use wasmfleet_engine::api::{CallReport, Explanation, InquirySpec};
use wasmfleet_fleet::{Gaps, State, inquiry};

use super::parts::{marked, module_link};
use super::{MODULES, Page};
use crate::params::Params;

pub fn form(module: &str, key: &str) -> Markup {
    html! {
        form #explain action="explain" {
            input type="hidden" name="module" value=(module);
            label { "Key" input name="key" value=(key) placeholder="NAMESPACE/NAME" required; }
            button { "Explain" }
        }
    }
}

pub async fn page(cluster: &Arc<Cluster>, params: &Params) -> Page {
    let (module, key) = (params.get("module"), params.get("key"));
    let spec = InquirySpec { module: module.into(), key: Some(key.into()), ..Default::default() };
    let content = html! {
        h1 { (key) " " small { "in " (module_link(module)) } }
        (form(module, key))
        @match inquiry::explain(cluster, spec).await {
            Ok(explanation) => (answer(&explanation)),
            Err(error) => p .notice.failed { (format!("{error:#}")) },
        }
    };
    Page { is_live: false, ..Page::new(MODULES, key, Gaps::default(), content) }
}

fn answer(Explanation { calls, waiting }: &Explanation) -> Markup {
    html! {
        p .muted { "This is the host's answer at one moment, with the latest reconcile first. Explain asks again." }
        @for waiting in waiting {
            section .card {
                h2 { (waiting.controller) " " (waiting.key) " now waits for" }
                ul .notes { @for awaited in &waiting.r#for { li { (awaited) } } }
            }
        }
        @for report in calls.iter().rev() { (call(report)) }
    }
}

fn call(report: &CallReport) -> Markup {
    html! {
        section .card {
            h2 {
                (report.by) " " (report.key) @if let Some(about) = &report.about { ", about " (about) } " "
                @if report.failed { (marked(State::Failed, "failed")) } @else { (marked(State::Available, "done")) }
            }
            small { (report.time) " · revision " (report.revision) " · " (report.milliseconds) " ms" }
            dl .steps {
                @for step in &report.steps {
                    dt { (step.what.word()) }
                    dd { (step.text) @for field in &step.fields { div { code { (field) } } } }
                }
                dt { "result" }
                dd { (report.result) }
            }
        }
    }
}

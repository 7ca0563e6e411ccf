//! The pages, and the frame that they share. maud escapes every value, and nothing here bypasses that.

pub mod explain;
mod filters;
pub mod fleet;
pub mod member;
pub mod module;
pub mod modules;
mod paging;
mod parts;
pub mod placement;
pub mod services;

use http::StatusCode;
use maud::{DOCTYPE, Markup, html};
use wasmfleet_fleet::Gaps;

use crate::Options;

const SECTIONS: [(&str, &str); 3] = [(FLEET, "./"), (MODULES, "modules"), (SERVICES, "services")];
const FLEET: &str = "Fleet";
const MODULES: &str = "Modules";
const SERVICES: &str = "Services";

pub struct Page {
    pub status: StatusCode,
    section: &'static str,
    title: String,
    content: Markup,
    gaps: Gaps,
    /// Whether the script keeps it current.
    is_live: bool,
}

impl Page {
    fn new(section: &'static str, title: &str, gaps: Gaps, content: Markup) -> Self {
        Self { status: StatusCode::OK, section, title: title.into(), content, gaps, is_live: true }
    }

    /// It stays live, so the subject appears if it is created.
    pub fn missing(what: &str, name: &str, suggestion: String, gaps: Gaps) -> Self {
        let content = html! {
            h1 { "Not found" }
            @if gaps.is_empty() {
                p { "There is no " (what) " " (name) (suggestion) }
            } @else {
                p { "What can be read has no " (what) " " (name) (suggestion) }
            }
        };
        Self { status: StatusCode::NOT_FOUND, ..Self::new("", "Not found", gaps, content) }
    }

    pub fn render(&self, options: &Options) -> String {
        // Escaped text cannot contain the empty element.
        let [empty, filled] = ["", &options.target_flags].map(|flags| parts::target_flags(flags).into_string());
        self.framed(&options.title).into_string().replace(&empty, &filled)
    }

    fn framed(&self, cluster: &str) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · wasmfleet" }
                    link rel="icon" href="icon.svg";
                    link rel="stylesheet" href="style.css";
                    @if self.is_live { script type="module" src="app.js" {} }
                }
                body {
                    a .skip href="#content" { "Skip to the content" }
                    header {
                        strong { "wasmfleet" }
                        nav aria-label="Sections" {
                            @for (name, address) in SECTIONS {
                                a href=(address) aria-current=[(name == self.section).then_some("page")] { (name) }
                            }
                        }
                        span .muted { (cluster) }
                    }
                    div #offline role="alert" {}
                    main #content .stale[self.gaps.lost.is_some()] {
                        div #gaps role="status" {
                            @if let Some(cause) = &self.gaps.lost {
                                p .notice.failed {
                                    strong { "The connection to the cluster is lost. " }
                                    "This page shows what was last seen, and catches up by itself. The cause: " (cause)
                                }
                            }
                            @for message in self.gaps.messages() { p .notice { (message) } }
                        }
                        div #view { (self.content) }
                    }
                }
            }
        }
    }
}

//! The process's log on stderr: which lines get there, and their JSON form.

use std::io::{IsTerminal, Write};
use std::time::SystemTime;

use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use wasmfleet_engine::{LogLevels, one_line};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone)]
pub struct Log {
    pub level: LevelFilter,
    pub format: Format,
    pub modules: LogLevels,
}

impl Log {
    pub fn at(level: impl Into<LevelFilter>) -> Self {
        Self { level: level.into(), format: Format::Text, modules: LogLevels::default() }
    }

    pub fn start(self) {
        let text = tracing_subscriber::fmt::layer()
            .fmt_fields(debug_fn(write_field).delimited(" "))
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false);
        tracing_subscriber::registry().with((self.format == Format::Text).then_some(text)).with(self).init();
    }
}

/// Any field may hold a guest's words, or a name that a guest chose.
fn write_field(writer: &mut Writer, field: &Field, value: &dyn std::fmt::Debug) -> std::fmt::Result {
    let value = one_line(&format!("{value:?}"));
    if field.name() == "message" { writer.write_str(&value) } else { write!(writer, "{field}={value}") }
}

#[derive(Clone, Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}

/// The fields of the event and of its spans. The event's own take precedence.
fn fields<S: Subscriber + for<'a> LookupSpan<'a>>(event: &Event, context: &Context<S>) -> Map<String, Value> {
    let spans = context.event_scope(event).into_iter().flat_map(|scope| scope.from_root());
    let mut fields = Fields(
        spans.filter_map(|span| span.extensions().get::<Fields>().cloned()).flat_map(|fields| fields.0).collect(),
    );
    event.record(&mut fields);
    fields.0
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
    /// Libraries stay silent: what matters of their errors comes back as ours, and their lines could hold credentials.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_ours(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    /// Every span is enabled, since a line at any level takes its module and key from its span.
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        let level = metadata.level();
        is_ours(metadata) && (metadata.is_span() || *level <= self.level || self.modules.most_verbose() >= Some(*level))
    }

    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn event_enabled(&self, event: &Event, context: Context<S>) -> bool {
        let module = || Some(fields(event, &context).get("module")?.as_str()?.to_owned());
        let level = *event.metadata().level();
        let own_level = self.modules.most_verbose().and_then(|_| self.modules.of(&module()?));
        let is_in_a_call =
            || context.event_span(event).is_some_and(|span| matches!(span.name(), "reconcile" | "review"));
        let is_host_warning = level <= Level::WARN && event.metadata().target() != "guest" && is_in_a_call();
        level <= own_level.map_or(self.level, LevelFilter::from)
            && (!is_host_warning || module().is_none_or(|module| self.modules.admit_warning(&module)))
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        if self.format == Format::Json {
            let mut line = fields(event, &context);
            let metadata = event.metadata();
            line.insert("time".into(), json!(humantime::format_rfc3339_micros(SystemTime::now()).to_string()));
            line.insert("level".into(), json!(Level::as_str(metadata.level()).to_lowercase()));
            line.insert("source".into(), json!(if metadata.target() == "guest" { "guest" } else { "host" }));
            let _nobody_to_tell = std::io::stderr().write_all(format!("{}\n", Value::from(line)).as_bytes());
        }
    }
}

fn is_ours(metadata: &Metadata) -> bool {
    metadata.target().starts_with("wasmfleet") || metadata.target() == "guest"
}

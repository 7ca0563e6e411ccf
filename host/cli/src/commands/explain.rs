use anyhow::Result;
use wasmfleet_engine::api::{CallReport, InquirySpec};
use wasmfleet_engine::one_line;
use wasmfleet_fleet::inquiry;

use crate::output::{self, Format};
use crate::target::Target;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet explain copier default/colours
  wasmfleet explain work-propagation guestbook -o json")]
pub struct Args {
    /// The Module
    module: String,
    /// The object that a controller reconciles or a policy reviews, as NAMESPACE/NAME or NAME, or the member that reviews
    /// were about
    key: String,
    /// Leave the values of Secrets unmasked, which the Module's spec.recording.showSecrets has to allow
    #[arg(long)]
    show_secrets: bool,
    /// Print data in this format, and not text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { module, key, show_secrets, output, target }: Args) -> Result<()> {
    let spec = InquirySpec { module, key: Some(key), show_secrets, ..Default::default() };
    let explanation = inquiry::explain(&target.connect(), spec).await?;
    if let Some(format) = output {
        return format.print(&explanation);
    }
    let forgotten = explanation.calls.is_empty().then(|| "The host remembers no reconcile of this key.".to_owned());
    let waiting = explanation.waiting.iter().map(|waiting| {
        format!("{} {} now waits for\n  {}", waiting.controller, waiting.key, waiting.r#for.join("\n  "))
    });
    output::print(&explanation.calls.iter().map(text).chain(forgotten).chain(waiting).collect::<Vec<_>>().join("\n\n"))
}

pub fn text(
    CallReport { time, milliseconds, revision, by, key, about, steps, result, recording, .. }: &CallReport,
) -> String {
    // Further lines are indented, so that a guest's text cannot be mistaken for a line of ours.
    let line = |lead: &str, text: &str| format!("\n  {lead:9} {}", text.replace('\n', "\n            | "));
    let about = about.as_ref().map(|about| format!(", about {}", one_line(about))).unwrap_or_default();
    let mut text = format!("{time}  {by} {key}{about}  (revision {revision}, {milliseconds} ms)");
    for step in steps {
        text += &line(step.what.word(), &step.text);
        text.extend(step.fields.iter().map(|field| line("", &format!("  {field}"))));
    }
    text + &line("result", result) + &recording.as_ref().map(|id| line("recording", id)).unwrap_or_default()
}

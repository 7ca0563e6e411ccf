use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::component::Component;
use crate::config::Config;
use crate::module_file::ModuleFile;
use crate::output::{self, Format};
use crate::registries::Registries;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet inspect module.wasm --config config.yaml
  wasmfleet inspect work-propagation -o yaml")]
pub struct Args {
    /// A component's file, its reference in a registry, or the name of a builtin module
    #[arg(value_name = "FILE|oci://REF|BUILTIN")]
    component: PathBuf,
    /// The module's settings, as YAML or JSON. The default is those in the Module file beside the component
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print data in this format, and not text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    registries: Registries,
}

pub async fn run(args: Args) -> Result<()> {
    let component = Component::find(&args.component, &args.registries).await?;
    let config = match &args.config {
        Some(path) => Config::read(path)?,
        None => ModuleFile::beside(&args.component, None)?.map(|file| file.config).unwrap_or_default(),
    };
    let description = component.describe(&config, &Default::default()).await?;
    let digest = wasmfleet_sandbox::digest(&component.wasm);
    if let Some(format) = args.output {
        return format.print(&json!({"digest": digest, "bytes": component.wasm.len(), "description": description}));
    }

    let controllers = description.controllers.iter().map(|controller| {
        let given = |lead: &str, text: &str| if text.is_empty() { String::new() } else { format!(" {lead} {text}") };
        let namespaces = given("in", &controller.namespaces.join(", "));
        let selector = given("with", &controller.selector);
        let cluster = given("on cluster", controller.cluster.as_deref().unwrap_or_default());
        format!("{}: {}{namespaces}{selector}{cluster}", controller.name, controller.primary)
    });
    let sections: [(_, Vec<_>); 9] = [
        ("Controllers", controllers.collect()),
        ("Points", description.points.iter().map(|point| point.name.clone()).collect()),
        ("Policies", description.policies.clone()),
        ("Attachments wanted", description.attachments.iter().map(ToString::to_string).collect()),
        ("Connections wanted", description.connections.iter().map(ToString::to_string).collect()),
        ("Permissions wanted", description.permissions.iter().map(ToString::to_string).collect()),
        ("HTTP rules wanted", description.http.iter().map(ToString::to_string).collect()),
        ("CRDs", description.crd_names().map(Into::into).collect()),
        ("Metrics", description.metrics.iter().map(|metric| metric.name.clone()).collect()),
    ];
    let mut text = format!("Digest: {digest}\nSize:   {} KiB", component.wasm.len().div_ceil(1024));
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n\n{title}:\n  {}", lines.join("\n  "));
    }
    output::print(&text)
}

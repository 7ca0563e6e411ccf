mod fleet;
mod modules;
mod overview;
mod view;
mod watch;

use anyhow::{Result, bail, ensure};
use wasmfleet_clusters::text::suggestion;
use wasmfleet_fleet::Reader;

use self::view::Viewer;
use crate::output::{self, Format};
use crate::target::Target;

const UNSOUND_SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet status
  wasmfleet status placement/guestbook --watch
  wasmfleet status member/eu-1
  wasmfleet status --exit-code
  wasmfleet status copier -o yaml")]
pub struct Args {
    /// Go deeper on one: a Module's name, placement/NAME or member/NAME
    #[arg(value_parser = Subject::parse)]
    name: Option<Subject>,
    /// Read namespaced kinds, such as ResourcePlacements, only in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Print data in this format, and not text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Show it again whenever it changes, until Ctrl-C
    #[arg(short, long, conflicts_with = "exit_code")]
    watch: bool,
    /// Fail unless each placement that is shown is available, each member is ready, and the conditions of the Modules and
    /// of the other objects hold
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Debug, PartialEq)]
enum Subject {
    Module(String),
    Placement(String),
    Member(String),
}

impl Subject {
    fn parse(text: &str) -> Result<Self> {
        let Some((kind, name)) = text.split_once('/') else { return Ok(Self::Module(text.into())) };
        ensure!(!name.is_empty(), "a name has to follow {kind}/");
        Ok(match kind.to_lowercase().trim_end_matches('s') {
            "module" => Self::Module(name.into()),
            "placement" | "crp" | "rp" => Self::Placement(name.into()),
            "member" | "membercluster" => Self::Member(name.into()),
            _ => bail!(
                "the kinds are module, placement and member{}",
                suggestion(kind, ["module", "placement", "member"])
            ),
        })
    }
}

pub async fn run(Args { name: subject, namespace, output, watch, exit_code, target }: Args) -> Result<()> {
    let implied = if let Some(Subject::Placement(name)) = &subject { name.split_once('/') } else { None };
    let namespace =
        implied.map(|(namespace, _)| namespace.into()).or(namespace).filter(|name: &String| !name.is_empty());
    if watch {
        let cluster = target.connect_to_watch().await?;
        let reader = Reader::watching(cluster.clone(), namespace.clone());
        return watch::follow(Viewer::new(cluster, reader, subject, namespace), output).await;
    }
    let cluster = target.connect();
    let reader = Reader::live(cluster.clone(), namespace.clone());
    let view = Viewer::new(cluster, reader, subject, namespace).once(output.is_some()).await?;
    match output {
        Some(format) => {
            format.print(&view.data()?)?;
            for message in view.warnings() {
                eprintln!("warning: {}", output::printable(&message));
            }
        }
        None => output::print(&view.text(true))?,
    }
    let mut unsound = view.unsound();
    let more = if unsound.len() > UNSOUND_SHOWN { ", and more" } else { "" };
    unsound.truncate(UNSOUND_SHOWN);
    ensure!(!exit_code || unsound.is_empty(), "not as it should be: {}{more}", unsound.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_a_module_unless_a_kind_comes_first() {
        let parse = |text| Subject::parse(text).map_err(|error| error.to_string());
        assert_eq!(parse("placement"), Ok(Subject::Module("placement".into())));
        assert_eq!(parse("Placements/shop/web"), Ok(Subject::Placement("shop/web".into())));
        assert!(parse("memebr/a").unwrap_err().ends_with("did you mean member?"));
        assert!(parse("member/").is_err());
    }
}

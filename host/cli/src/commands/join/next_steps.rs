//! The commands that start a registered member's host, ready to paste into a shell.

use super::Args;
use super::placement::CREDENTIALS_SECRET;
use crate::commands::run::DEFAULT_NAMESPACE;

const CHART: &str = "deploy/chart";

pub fn of(args: &Args) -> String {
    format!(
        "{} is registered. It joins once its host runs, in a Pod:\n  {}\nor on this machine:\n  {}",
        args.name,
        helm(args),
        without_helm(args).join("\n  ")
    )
}

/// It keeps the values of a release that exists, since `join` may be run again.
fn helm(args: &Args) -> String {
    let chart = quoted(args.chart.as_deref().unwrap_or(CHART));
    let member = member_flags(args, "--kube-context");
    let image = args.image_repository.as_ref().map(|image| format!(" --set image.repository={}", quoted(image)));
    let apis = match args.fleet_api.iter().map(|api| api.name()).collect::<Vec<_>>()[..] {
        [one] => one.into(),
        ref several => quoted(&format!("{{{}}}", several.join(","))),
    };
    format!(
        "helm upgrade --install wasmfleet {chart} {member} --namespace {DEFAULT_NAMESPACE} --reset-then-reuse-values \
         --set role=member --set-string member.name={} --set fleetAPI={apis}{}{}",
        args.name,
        if args.accept_modules { " --set member.acceptModules=true" } else { "" },
        image.unwrap_or_default()
    )
}

fn without_helm(args: &Args) -> Vec<String> {
    let name = &args.name;
    let member = member_flags(args, "--context");
    let written = args.write_hub_kubeconfig.as_ref().map(|path| quoted(&path.to_string_lossy()));
    let file = written.clone().unwrap_or(format!("{name}-to-hub.kubeconfig"));
    let secret = format!("-n {DEFAULT_NAMESPACE} get secret {CREDENTIALS_SECRET} -o jsonpath='{{.data.kubeconfig}}'");
    let fetch = written.is_none().then(|| format!("kubectl {member} {secret} | base64 -d > {file}"));
    let accepting = if args.accept_modules { " --accept-modules" } else { "" };
    let run = format!("wasmfleet run {member} --preset member --member-name {name} --cluster hub={file}{accepting}");
    fetch.into_iter().chain([run]).collect()
}

fn member_flags(args: &Args, context_flag: &str) -> String {
    let file =
        format!("--kubeconfig {}", quoted(&args.member_kubeconfig.clone().unwrap_or_default().to_string_lossy()));
    args.member_context.iter().fold(file, |flags, context| format!("{flags} {context_flag} {}", quoted(context)))
}

fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

//! Changing a Module's spec: asking for what it adds, writing it, and reporting the result.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::{Mutation, Objects};
use wasmfleet_engine::api::{Module, RevisionSpec, Spec};
use wasmfleet_engine::member_patch;
use wasmfleet_fleet::modules;

use crate::output::{self, printable};
use crate::verdict::{self, Goal};
use crate::{input, permissions};

#[derive(clap::Args)]
pub struct Editing {
    /// Grant what the revision adds without asking
    #[arg(short, long)]
    pub yes: bool,
    /// Wait until the revision is Proven, and not just until it has had a reconcile of every key
    #[arg(long)]
    pub wait: bool,
    /// How long to wait for the host to accept or reject the revision. With --wait, its probation comes on top
    #[arg(long, value_name = "DURATION", value_parser = input::period, default_value = "2m")]
    pub timeout: Duration,
}

impl Editing {
    pub fn goal(&self) -> Goal {
        if self.wait { Goal::Proven } else { Goal::Tried }
    }

    pub fn ask(&self, name: &str, additions: &[String]) -> Result<()> {
        if self.yes || additions.is_empty() {
            return Ok(());
        }
        eprintln!("{name} asks for these new permissions:");
        for addition in additions {
            eprintln!("  {}", printable(addition));
        }
        ensure!(std::io::stdin().is_terminal(), "nothing was changed; pass --yes to grant them");
        ensure!(self.confirm("Grant them?")?, "nothing was changed");
        Ok(())
    }

    /// With no terminal to ask on, the answer is no.
    pub fn confirm(&self, question: &str) -> Result<bool> {
        if self.yes || !std::io::stdin().is_terminal() {
            return Ok(self.yes);
        }
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }

    /// Asks, writes the spec and waits for the verdict, for a revision whose code is already in place.
    pub async fn switch(&self, modules: &Objects, module: &Module, spec: &Spec) -> Result<()> {
        permissions::warn_of_withdrawn(&module.spec.revision, &spec.revision);
        self.ask(module.name(), &additions(Some(&module.spec.revision), &spec.revision))?;
        let written = write(modules, module, spec, &Value::Null).await?;
        report(&Module::deserialize(verdict::wait(modules, &written, self.goal(), self.timeout).await?)?)
    }
}

/// What `after` may do and `before` may not, in words.
pub fn additions(before: Option<&RevisionSpec>, after: &RevisionSpec) -> Vec<String> {
    let connections = after.connections.iter().filter(|new| before.is_none_or(|old| !old.connections.contains(new)));
    let rules = after.permissions.iter().filter(|new| before.is_none_or(|old| !new.is_covered_by(&old.permissions)));
    let http = after.http.iter().filter(|new| before.is_none_or(|old| !new.is_covered_by(&old.http)));
    let policies = after.policies.iter().filter(|new| before.is_none_or(|old| !old.policies.contains(new)));
    connections
        .map(ToString::to_string)
        .chain(rules.map(ToString::to_string))
        .chain(http.map(ToString::to_string))
        .chain(policies.map(ToString::to_string))
        .collect()
}

/// The host's status writes must not get in the way, and another user's edit must not be lost: hence a patch that
/// tests the generation. It sets only the fields that differ, and adds the labels and annotations in `metadata`.
pub async fn write(modules: &Objects, existing: &Module, spec: &Spec, metadata: &Value) -> Result<Module> {
    let name = existing.name();
    let mut patch = vec![json!({"op": "test", "path": "/metadata/generation", "value": existing.metadata.generation})];
    patch.extend(member_patch("/spec", &json!(existing.spec), &json!(spec)));
    for (field, held) in [("labels", &existing.metadata.labels), ("annotations", &existing.metadata.annotations)] {
        let held = json!(held);
        let added = &metadata[field];
        let mut merged = held.clone();
        json_patch::merge(&mut merged, added);
        if !added.is_null() && merged != held {
            patch.push(json!({"op": "add", "path": format!("/metadata/{field}"), "value": merged}));
        }
    }
    match modules.send(modules.write(Some(name), Mutation::JsonPatch(Value::from(patch).to_string()))).await {
        Err(error)
            if error.code() == Some(422)
                && modules.get::<Module>(name).await?.is_some_and(|now| now.spec != existing.spec) =>
        {
            bail!("someone else changed the Module {name} meanwhile; run the command again")
        }
        written => Ok(Module::deserialize(written.with_context(|| format!("cannot write the Module {name}"))?)?),
    }
}

pub fn report(module: &Module) -> Result<()> {
    let revisions = &module.status.revisions;
    let state = if module.spec.suspend {
        "is loaded, and suspended".into()
    } else if let Some(percent) = revisions.canary_percent() {
        format!("is serving {percent}% of the keys, on probation")
    } else if revisions.is_on_probation() {
        "is serving, on probation".into()
    } else {
        "is serving".into()
    };
    output::print(&format!(
        "Module {}: revision {} {state}",
        module.name(),
        revisions.active.as_ref().map_or("", |active| &active.id)
    ))?;
    if !module.spec.suspend {
        for note in modules::untried(module).into_iter().chain(modules::notes(module)) {
            eprintln!("warning: {}", printable(&note));
        }
    }
    Ok(())
}

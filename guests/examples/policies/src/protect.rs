//! No module deletes a protected Namespace or PersistentVolumeClaim, nor anything that would take one with it.

use fleet_rules::work::AppliedWork;
use fleet_rules::{V1ALPHA1, V1BETA1};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use serde::Deserialize;
use wasmfleet_sdk::points::{Operation, WRITE};
use wasmfleet_sdk::{
    Api, Attachment, MetaExt, Metadata, Module, ObjectMeta, Permission, Policy, Resource, Result, Review, Verdict,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// An object is protected when it has this label, with any value.
    label: String,
}

pub fn add<'a>(module: Module<'a>, Config { label }: &'a Config) -> Module<'a> {
    let mut attachment = Attachment::at(WRITE).rule("", &["namespaces", "persistentvolumeclaims"], &["delete"]);
    let mut module =
        module.permit(Permission::to_resources("", &["namespaces", "persistentvolumeclaims"], &["get", "list"]));
    for kind in [V1ALPHA1.applied_works, V1BETA1.applied_works] {
        attachment = attachment.rule(kind.group(), &[kind.plural], &["delete"]);
        module = module.permit(kind.permission(&["get"]));
    }
    let policy = Policy::new("protect", move |Review { object, .. }: Review<Operation>| review(label, &object));
    module.policy(policy.attach(attachment))
}

fn review(label: &str, deletion: &Operation) -> Result<Verdict<Operation>> {
    if deletion.cluster.is_some() || deletion.connection.is_some() {
        return Ok(Verdict::Deny("it cannot see what is protected on another cluster".into()));
    }
    let (kind, name) = (deletion.kind.as_str(), deletion.name.as_deref().unwrap_or_default());
    // The uids of what the garbage collector would take, and the namespaces that would be emptied.
    let mut collected_uids = Vec::new();
    let mut emptied = Vec::new();
    if kind == Namespace::KIND {
        emptied.push(name.to_owned());
    }
    if kind == "AppliedWork"
        && let Some(work) = Api::<AppliedWork>::of_kind(&deletion.api_version, kind).live().get(name)?
    {
        collected_uids.push(work.metadata.uid().to_owned());
        for applied in work.status.applied_resources {
            if applied.id.group.is_empty() && applied.id.kind == Namespace::KIND {
                emptied.push(applied.id.name);
            }
            collected_uids.push(applied.uid);
        }
    }
    let is_owned =
        |object: &ObjectMeta| object.owner_references.iter().flatten().any(|owner| collected_uids.contains(&owner.uid));
    let is_emptied = |namespace: &str| emptied.iter().any(|emptied| emptied == namespace);
    let is_named = |claim: &ObjectMeta| {
        kind == PersistentVolumeClaim::KIND
            && (deletion.namespace.as_deref(), name) == (Some(claim.namespace()), claim.name())
    };

    let namespaces =
        protected::<Namespace>(label)?.filter(|namespace| is_emptied(namespace.name()) || is_owned(namespace));
    let claims = protected::<PersistentVolumeClaim>(label)?
        .filter(|claim| is_named(claim) || is_emptied(claim.namespace()) || is_owned(claim));
    let mut lost = namespaces
        .map(|namespace| format!("the Namespace {}", namespace.name()))
        .chain(claims.map(|claim| format!("the PersistentVolumeClaim {}/{}", claim.namespace(), claim.name())));
    Ok(lost.next().map_or(Verdict::Allow, |lost| Verdict::Deny(format!("{lost} would go, and has the label {label}"))))
}

fn protected<K: Resource>(label: &str) -> Result<impl Iterator<Item = ObjectMeta>> {
    // The tracked read triggers the deleting controller when a label is removed. The live read sees a label that was
    // just added.
    Api::<K>::all().list_view::<Metadata>(label)?;
    Ok(Api::<K>::all().live().list_view::<Metadata>(label)?.into_iter().map(|object| object.metadata))
}

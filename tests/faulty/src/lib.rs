//! Does what the templates' copier does, and passes their cases, with one fault planted on the side.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::Deserialize;
use serde_json::json;
use wasmfleet_sdk::{Api, Controller, Error, MetaExt, Module, Next, ObjectMeta, Permission, Result, owners};

const FINALIZER: &str = "faulty.test/archive";

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Fault {
    None,
    /// No fault: it keeps a Secret with a random password, and notes the uid that the server gave that.
    HasLuck,
    /// The time of its last look goes into what it reports, in seconds.
    StatusNeverSettles,
    /// The same with a random number, so that each write brings the next.
    WakesItself,
    /// It makes a child with a generated name, and only then notes that it has.
    ChildMadeTwice,
    /// It makes a child that only its finalizer clears away, and only then adds that.
    LateFinalizer,
    /// It takes a conflict to mean that the copy is someone else's now.
    YieldsOnConflict,
    /// It believes a cache that shows no Secret of its source's name, and marks the source for good.
    TrustsTheCache,
    /// It creates the copy without looking whether that is there.
    CreatesBlindly,
    /// It keeps a finalizer, and its clean-up always fails.
    CannotCleanUp,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    fault: Fault,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let copier =
        Controller::new("copier", |source| reconcile(config.fault, source)).selector("example.wasmfleet.dev/copy");
    Ok(Module::new()
        .controller(copier)
        .permit(Permission::to::<ConfigMap>(&["get", "list", "create", "update", "patch", "delete"]))
        .permit(Permission::to::<Secret>(&["get", "create"])))
}

fn reconcile(fault: Fault, mut source: ConfigMap) -> Result<Next> {
    let (api, name) = (Api::<ConfigMap>::namespaced(source.metadata.namespace()), source.metadata.name().to_owned());
    let note =
        |key: &str, value: String| api.merge_patch(&name, &json!({"metadata": {"annotations": {key: value}}})).send();
    let named = |suffix: &str| ObjectMeta { name: Some(format!("{name}-{suffix}")), ..Default::default() };
    if source.metadata.is_deleting() && fault == Fault::CannotCleanUp {
        return Err(Error::new("the archive is locked").terminal());
    }
    if source.metadata.is_deleting() {
        api.delete(&named("archive")).send()?;
        return api.remove_finalizer(&source.metadata, FINALIZER).map(|()| Next::wait());
    }
    let owned = |metadata| ConfigMap {
        metadata: ObjectMeta { owner_references: Some(vec![owners::controller(&source)]), ..metadata },
        data: source.data.clone(),
        ..Default::default()
    };
    if fault == Fault::CreatesBlindly {
        return api.create(&owned(named("copy"))).send().map(|()| Next::wait());
    }
    match api.get(&format!("{name}-copy"))? {
        _ if source.metadata.annotation("yielded").is_some() => {}
        None => api.create(&owned(named("copy"))).send()?,
        Some(live) if owners::controller_of(&live.metadata).is_some() => {
            match api.replace(&owned(live.metadata)).send() {
                Err(error) if error.is_conflict() && fault == Fault::YieldsOnConflict => note("yielded", "yes".into())?,
                result => result?,
            }
        }
        Some(_) => return Err(Error::new(format!("{name}-copy exists, and is not a copy")).terminal()),
    }
    match fault {
        Fault::StatusNeverSettles => note("checked", wasmfleet_sdk::now().0.to_string())?,
        Fault::WakesItself => note("checked", format!("{:?}", wasmfleet_sdk::random::<8>()))?,
        Fault::ChildMadeTwice if source.metadata.annotation("backup").is_none() => {
            let backup = api
                .create(&owned(ObjectMeta { generate_name: Some(format!("{name}-")), ..Default::default() }))
                .stored()?;
            note("backup", backup.metadata.name().into())?;
        }
        Fault::TrustsTheCache if Api::<Secret>::namespaced(source.metadata.namespace()).get(&name)?.is_none() => {
            note("unsigned", "yes".into())?
        }
        Fault::HasLuck if source.metadata.annotation("secret").is_none() => {
            let secrets = Api::<Secret>::namespaced(source.metadata.namespace());
            let data =
                [("password".into(), format!("{:?}", wasmfleet_sdk::random::<8>())), ("user".into(), name.clone())];
            let new = Secret {
                metadata: owned(named("login")).metadata,
                string_data: Some(data.into()),
                ..Default::default()
            };
            let secret = secrets.get(new.metadata.name())?.map_or_else(|| secrets.create(&new).stored(), Ok)?;
            note("secret", secret.metadata.uid().replace('-', ""))?;
        }
        Fault::LateFinalizer => {
            api.apply(&ConfigMap { metadata: named("archive"), ..Default::default() }).send()?;
            api.add_finalizer(&mut source.metadata, FINALIZER)?;
        }
        Fault::CannotCleanUp => api.add_finalizer(&mut source.metadata, FINALIZER)?,
        _ => {}
    }
    Ok(Next::wait())
}

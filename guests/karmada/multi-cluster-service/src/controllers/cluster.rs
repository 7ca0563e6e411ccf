//! Gives each Cluster its execution space, and removes that before the Cluster goes.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{Api, Controller, Error, MetaExt, Metadata, Next, ObjectMeta, Result, submit};

use crate::keys::{self, CLUSTER_FINALIZER, EXECUTION_FINALIZER, MANAGED};
use crate::member::{Cluster, READY};
use crate::work::works_of;

const RECHECK: Duration = Duration::from_secs(10);

pub fn controller() -> Controller<'static> {
    Controller::new("cluster-controller", reconcile).wake_on(&[
        "/metadata/generation",
        "/metadata/finalizers",
        "/status/conditions/*/status",
    ])
}

fn reconcile(mut cluster: Cluster) -> Result<Next> {
    let (clusters, space) = (Api::<Cluster>::all(), keys::execution_space(cluster.metadata.name()));
    let warn = |cluster: &Cluster, reason, error: &Error| {
        if !error.is_conflict() {
            clusters.warning(&cluster.metadata, reason, &error.to_string());
        }
    };
    if cluster.metadata.is_deleting() {
        return remove_space(&cluster, &space).inspect_err(|error| warn(&cluster, "RemoveExecutionSpaceFailed", error));
    }
    clusters.add_finalizer(&mut cluster.metadata, CLUSTER_FINALIZER)?;
    let namespaces = Api::<Namespace>::all().wake_on(&[]);
    if namespaces.get_view::<Metadata>(&space)?.is_none() {
        let metadata = ObjectMeta {
            name: Some(space.clone()),
            labels: Some([(MANAGED.into(), "true".into())].into()),
            ..Default::default()
        };
        namespaces
            .create(&Namespace { metadata, ..Default::default() })
            .send()
            .inspect_err(|error| warn(&cluster, "CreateExecutionSpaceFailed", error))?;
        clusters.normal(&cluster.metadata, "CreateExecutionSpaceSucceed", &format!("The namespace {space} is created"));
    }
    Ok(Next::wait())
}

fn remove_space(cluster: &Cluster, space: &str) -> Result<Next> {
    let (clusters, namespaces) = (Api::<Cluster>::all(), Api::<Namespace>::all().wake_on(&[]));
    // The cache may show a Cluster that has since been made again, and whose space must stay.
    let is_terminating =
        |live: Metadata| live.metadata.uid == cluster.metadata.uid && live.metadata.has_finalizer(CLUSTER_FINALIZER);
    if !clusters.clone().live().get_view(cluster.metadata.name())?.is_some_and(is_terminating) {
        return Ok(Next::wait());
    }
    // This tracked read triggers a reconcile when the namespace has gone.
    namespaces.get_view::<Metadata>(space)?;
    let Some(Metadata { metadata: namespace }) = namespaces.clone().live().get_view(space)? else {
        clusters.remove_finalizer(&cluster.metadata, CLUSTER_FINALIZER)?;
        clusters.normal(&cluster.metadata, "RemoveExecutionSpaceSucceed", &format!("The namespace {space} is removed"));
        return Ok(Next::wait());
    };

    let api = works_of(cluster.metadata.name());
    let works = api.list_view::<Metadata>("")?;
    // The agent of an unready Pull member will not release its Works.
    if !cluster.spec.is_push() && conditions::status(&cluster.status.conditions, READY) != Some(Status::True) {
        Error::gather(works.iter().filter_map(|work| api.remove_finalizer(&work.metadata, EXECUTION_FINALIZER).err()))?;
    }
    if !namespace.is_deleting() {
        namespaces.delete(&namespace).send()?;
    }
    let deletions = works.iter().filter(|work| !work.metadata.is_deleting()).map(|work| api.delete(&work.metadata));
    Error::gather(submit(deletions).into_iter().filter_map(Result::err)).map(|()| Next::after(RECHECK))
}

//! Placements on simulated members, against a plain client that writes the same Works.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::{Each, a_tenth, growth, in_turn};
use crate::api::{Api, Watch, each, is_true, name, text};
use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;
use crate::members::{Hub, OBJECTS_IN_A_PLACEMENT, V1ALPHA1, member, namespace_of};
use crate::reports::{REPORTS_AT_ONCE, report_applied};

/// As many as a host sends to one cluster.
const WRITES_AT_ONCE: usize = 64;
const HASH: &str = "work.fleet.azure.com/spec-hash-value";

#[derive(Clone, Copy, Debug)]
enum Writer {
    Host { members: usize, placements: usize },
    PlainClient,
}

#[derive(Debug, Default)]
struct Run {
    seconds: f64,
    cpu: f64,
    megabytes: f64,
    each: Each,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let (members, placements, mut works) = (lab.sizes.members, lab.sizes.placements, Vec::new());
    let writers = [
        Writer::Host { members, placements },
        Writer::PlainClient,
        Writer::Host { members: a_tenth(members), placements },
        Writer::Host { members, placements: a_tenth(placements) },
    ];
    let one_run = async |writer| match writer {
        Writer::Host { members, placements } => {
            let run;
            (run, works) = by_the_host(lab, members, placements).await?;
            Ok(run)
        }
        Writer::PlainClient => by_a_plain_client(lab, members, &works).await,
    };
    let [ours, plain, fewer_members, fewer_placements] = in_turn(lab, writers, one_run).await?;

    let workload = &format!("{placements} placements on {members} members");
    let runs = Comparison { workload, ours: &ours, other: ("plain client", &plain) };
    let mut figures = vec![
        runs.both("time", "s", Target::Times(1.3), |run| run.seconds),
        runs.ours("peak memory", "MB", Target::AtMost(150.0), |run| run.megabytes),
        runs.ours("CPU", "s", Target::None, |run| run.cpu),
    ];
    let per_work = |runs: &[Run]| runs.iter().map(|run| run.each).collect::<Vec<_>>();
    figures.extend(growth("Ten times the members", "Work", &per_work(&ours), &per_work(&fewer_members)));
    figures.extend(growth("Ten times the placements", "Work", &per_work(&ours), &per_work(&fewer_placements)));
    Ok(figures)
}

/// Until every placement says that it is applied. Also returns one member's Works.
async fn by_the_host(lab: &Lab, members: usize, placements: usize) -> Result<(Run, Vec<Value>)> {
    let hub = Hub::start(lab, "placements", members).await?;
    let (api, host) = (&hub.plane.api, &hub.host);
    each(placements, async |number| hub.create_application(number).await).await?;
    let (new_works, mut statuses) =
        (api.brief().watch(&V1ALPHA1.works()).await?, api.watch(&V1ALPHA1.placements()).await?);
    host.until_still().await?;

    let (cpu, megabytes, began) = (host.cpu_seconds()?, host.resident_megabytes()?, Instant::now());
    let placing = each(placements, async |number| hub.place(number, json!({"policy": {}})).await);
    tokio::try_join!(placing, report_all(api, new_works, members * placements))?;
    let mut applied = HashSet::new();
    statuses
        .count(placements, |event| is_true(&event.object, "Applied") && applied.insert(name(&event.object).to_owned()))
        .await?;
    let seconds = began.elapsed().as_secs_f64();
    host.until_still().await?;
    let (cpu, peak) = (host.cpu_seconds()? - cpu, host.peak_megabytes()?);

    let works = api.list(&V1ALPHA1.works_in(&namespace_of(&member(0)))).await?;
    ensure!(works.len() == placements, "a member has {} Works", works.len());
    check(api, members, &works).await?;
    Ok((Run { seconds, cpu, megabytes: peak, each: Each::of(members * placements, cpu, peak - megabytes) }, works))
}

/// Until every Work has its report.
async fn by_a_plain_client(lab: &Lab, members: usize, works: &[Value]) -> Result<Run> {
    let hub = Hub::start(lab, "placements", members).await?;
    each(works.len(), async |number| hub.create_application(number).await).await?;
    hub.host.stop().await?;
    let api = &hub.plane.api;
    let as_written = |work: &Value| {
        let kept = ["name", "labels", "annotations", "ownerReferences"].map(|key| (key, work["metadata"][key].clone()));
        json!({"apiVersion": work["apiVersion"], "kind": "Work", "metadata": Value::from_iter(kept), "spec": work["spec"]})
    };
    let (bodies, new_works): (Vec<_>, _) =
        (works.iter().map(as_written).collect(), api.brief().watch(&V1ALPHA1.works()).await?);

    let began = Instant::now();
    let create = async |index: usize| {
        api.create(&V1ALPHA1.works_in(&namespace_of(&member(index % members))), &bodies[index / members]).await
    };
    let writing =
        futures::stream::iter(0..members * works.len()).map(Ok).try_for_each_concurrent(WRITES_AT_ONCE, &create);
    tokio::try_join!(writing, report_all(api, new_works, members * works.len()))?;
    let seconds = began.elapsed().as_secs_f64();
    check(api, members, works).await.map(|()| Run { seconds, ..Run::default() })
}

/// The members' part: each Work is reported as applied when it has come.
async fn report_all(api: &Api, watch: Watch, count: usize) -> Result<()> {
    let next = async |mut watch: Watch| loop {
        let event = watch.next().await?;
        if event.is_new {
            return Ok(Some((event.object, watch)));
        }
    };
    let report = async |(index, work): (usize, Result<Value>)| {
        let work = work?;
        report_applied(api, text(&work["metadata"]["namespace"]), name(&work), index).await
    };
    let works = futures::stream::try_unfold(watch, next).take(count).enumerate();
    works.map(Ok).try_for_each_concurrent(REPORTS_AT_ONCE, &report).await
}

/// Every member has these Works by their hashes, and the last has them in full, applied.
async fn check(api: &Api, members: usize, works: &[Value]) -> Result<()> {
    let identity = |work: &Value| format!("{} {}", name(work), work["metadata"]["annotations"][HASH]);
    let mut copies = BTreeMap::new();
    api.brief().list(&V1ALPHA1.works()).await?.iter().for_each(|work| *copies.entry(identity(work)).or_default() += 1);
    ensure!(copies == works.iter().map(|work| (identity(work), members)).collect(), "the Works are {copies:?}");
    for (held, work) in api.list(&V1ALPHA1.works_in(&namespace_of(&member(members - 1)))).await?.iter().zip(works) {
        let manifests = held["spec"]["workload"]["manifests"].as_array().map_or(0, Vec::len);
        ensure!(
            held["spec"] == work["spec"] && manifests == OBJECTS_IN_A_PLACEMENT && is_true(held, "Applied"),
            "wrong: {held}"
        );
    }
    Ok(())
}

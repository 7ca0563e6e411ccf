//! No slow or busy object holds up the others.

use std::cell::Cell;
use std::time::Duration;

use super::prelude::*;
use crate::support::admission::rule;

#[tokio::test]
async fn a_webhook_that_never_answers_fails_its_own_objects_and_holds_up_nothing_else() {
    let fleet = Fleet::shared().await;
    let (a, work) = (&fleet.a, fleet.work("hanging").await);
    let mut web = deployment("hanging/web");
    work.apply(&[web.clone(), SECRET.object("hanging/dropped", json!({}))]).await;
    let _webhook = a.add_webhook("hanging", rule(CONFIG_MAP, &["CREATE"]), None).await;
    a.until_refused(CONFIG_MAP, "hanging/trial", json!({}), "hanging.tests.example").await;

    web["spec"]["replicas"] = json!(3);
    let hanging = (0..7).map(|number| work.config_map(&format!("c{number}"), json!({})));
    work.write(&hanging.chain([web]).collect::<Vec<_>>(), json!({})).await;
    a.until(DEPLOYMENT, "hanging/web", json!({"spec": {"replicas": 3}})).await;
    a.until_gone(SECRET, "hanging/dropped").await;
    let naming_the_webhook = async || {
        let entries = fleet.hub.get(WORK, &work.key).await["status"]["manifestConditions"].take();
        items(&entries).iter().filter(|entry| entry.to_string().contains("hanging.tests.example")).count()
    };
    until("seven failures", naming_the_webhook, |count| *count == 7).await;

    a.remove_webhook("hanging").await;
    work.until("Applied=True").await;
}

#[tokio::test]
#[ignore = "slow: it places 400 objects"]
async fn an_object_is_pruned_from_a_large_work_that_never_stops_changing() {
    let fleet = Solo::new("restless").await;
    let placement = fleet.place("restless").await;
    for number in 0..400 {
        fleet.hub.create(CONFIG_MAP, &format!("restless/c{number:03}"), json!({})).await;
    }
    fleet.member.until(CONFIG_MAP, "restless/c399", json!({})).await;

    let is_pruned = Cell::new(false);
    let edit = async {
        let mut beat = tokio::time::interval(Duration::from_millis(250));
        for edit in (1..).take_while(|_| !is_pruned.get()) {
            beat.tick().await;
            placement.put("c000", &edit.to_string()).await;
        }
    };
    let prune = async {
        fleet.member.until(CONFIG_MAP, "restless/c000", json!({"data": {}})).await;
        let began = std::time::Instant::now();
        fleet.hub.delete(SECRET, "restless/key").await;
        fleet.member.until_gone(SECRET, "restless/key").await;
        println!("the Secret went after {:?}", began.elapsed());
        is_pruned.set(true);
    };
    tokio::join!(edit, prune);
}

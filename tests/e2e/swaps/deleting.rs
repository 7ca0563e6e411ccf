//! What a revision on probation may delete.

use serde_json::json;

use super::rollback::{revision, with_key};
use crate::support::kube::*;
use crate::support::proxy::{Fault, Seen};
use crate::support::{assert_contains, until};

#[tokio::test]
async fn by_default_a_revision_is_rolled_back_before_it_deletes_or_lets_go_of_what_the_last_good_one_keeps() {
    let stage = with_key("keeps").await;
    stage.put("kept", json!({"metadata": {"labels": {"owner": "key"}}})).await;
    let let_go = json!({"patch": {"name": "kept", "body": {"metadata": {"labels": null}}}});
    for (tag, steps) in
        [("blunt", json!([{"delete": {"name": "kept"}}])), ("tidy", json!([let_go, {"delete": {"name": "kept"}}]))]
    {
        stage.edit(revision(tag, steps)).await;
        let module = stage.until_module("Ready=False/RolledBack", "would delete the ConfigMap keeps/kept").await;
        assert_contains(&module["status"]["rejected"]["message"], "maxDeletions");
        stage.barrier().await;
        assert_eq!(stage.proxy.count(Seen::is_modules_write), 0);
    }
    stage.edit(json!({"probation": {"maxDeletions": 1}})).await;
    stage.kube.until_gone(CONFIG_MAP, "keeps/kept").await;
}

#[tokio::test]
async fn deletions_that_both_revisions_would_make_go_on_and_cost_no_budget() {
    let stage = with_key("agreed").await;
    for (name, probation) in [("by-default", json!({})), ("on-a-budget", json!({"maxDeletions": 0}))] {
        let mut spec = revision(name, json!([]));
        spec["probation"] = probation;
        stage.edit(spec).await;
        stage.until_module("Proven=Unknown/OnProbation", "").await;
        stage.put(name, json!({})).await;
        stage.script("key", json!([{"delete": {"name": name}}, {"delete": {"name": "never-there"}}])).await;
        stage.kube.until_gone(CONFIG_MAP, &stage.key(name)).await;
        stage.barrier().await;
        stage.until_module("Ready=True", "").await;
    }
}

#[tokio::test]
async fn a_deletion_is_held_while_an_outage_hides_what_the_last_good_revision_would_do() {
    let stage = with_key("hidden").await;
    let delete = json!({"delete": {"name": "doomed"}});
    stage.put("gate", json!({})).await;
    let mut spec = revision("old", json!([{"get": {"name": "gate", "live": true}}]));
    spec["probation"] = json!({"period": "1ms"});
    stage.edit(spec).await;
    stage.until_module("Proven=True", "").await;
    let mut spec = revision("new", json!([]));
    spec["probation"] = json!({"period": "1h"});
    stage.edit(spec).await;
    stage.until_module("Proven=Unknown/OnProbation", "").await;

    let outage = stage.proxy.inject(Fault::Refuse(500), |seen| seen.path.ends_with("/gate"));
    stage.put("doomed", json!({})).await;
    stage.script_with("key", json!([delete]), json!({"strict": ""})).await;
    let answers = until(
        "some tries",
        async || stage.answers("key"),
        |all| all.iter().filter(|answers| answers[0].is_object()).count() > 4,
    )
    .await;
    assert_contains(&answers.last().unwrap()[0]["error"], "might keep");
    stage.edit(json!({"probation": {"period": "1ms"}})).await;
    stage.until_module("Tried=False", "might keep").await;
    assert_eq!(stage.proxy.count(|seen| seen.method == "DELETE"), 0);
    drop(outage);
    stage.kube.until_gone(CONFIG_MAP, "hidden/doomed").await;
    stage.until_module("Ready=True", "").await;
}

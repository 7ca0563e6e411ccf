//! The write path.

use std::time::Duration;

use serde_json::json;

use crate::support::kube::*;
use crate::support::proxy::{Fault, Seen};
use crate::support::stage::Stage;
use crate::support::{assert_contains, items, until};

#[tokio::test]
async fn under_a_lagging_watch_there_is_one_child_nothing_goes_backwards_and_a_deleted_parent_stays_deleted() {
    let stage = Stage::new("lag").await;
    let _lag = stage.proxy.disturb_watches("configmaps", Fault::Lag(Duration::from_secs(5))).await;
    stage.script_with("parent", json!(["parent"]), json!({"again": "50ms"})).await;
    stage.kube.until(CONFIG_MAP, "lag/parent", json!({"data": {"count": "5"}})).await;
    // Once this has arrived, so have the echoes of all the writes before it.
    stage.barrier().await;
    assert_eq!(stage.proxy.count(|seen| seen.writes("/parent")), 5, "each count was written once");

    let objects = stage.kube.list(CONFIG_MAP, Some("lag")).await;
    assert_eq!(objects.iter().filter(|object| object["metadata"]["labels"]["parent"] == "parent").count(), 1);

    // The parent is now a Role, since a replace can create one. The cache shows it for 5 s after it has gone.
    let roles = json!({"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles"], "verbs": ["get", "update"]});
    let _lag = stage.proxy.inject(Fault::Lag(Duration::from_secs(5)), |seen| seen.watches("roles"));
    stage.kube.create(ROLE, "lag/parent", json!({})).await;
    stage.edit(json!({"permissions": [stage.own_config_maps(), roles]})).await;
    let rewrite = json!({"apiVersion": ROLE.0, "kind": "Role", "name": "parent", "body": "touch", "wakeOn": []});
    stage.script_with("late", json!([{"rewrite": rewrite}]), json!({"again": "100ms"})).await;
    stage.until_answers("late", json!(["done"])).await;
    stage.kube.delete(ROLE, "lag/parent").await;
    stage.until_answers("late", json!([null])).await;
    assert!(stage.answers("late").iter().any(|answers| answers[0]["case"] == "api"), "a late write was tried");
    assert!(stage.kube.get(ROLE, "lag/parent").await.is_null());
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_triggers_its_key_when_it_shows_whatever_the_key_listens_for() {
    let stage = Stage::new("unanswered").await;
    let _lag = stage.proxy.inject(Fault::Lag(Duration::from_secs(5)), |seen| seen.watches("secrets"));
    stage.kube.create(SECRET, "unanswered/target", json!({"data": {"v": "b2xk"}})).await;
    let secrets = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "patch"]});
    stage.edit(json!({"permissions": [stage.own_config_maps(), secrets]})).await;
    let get = json!({"get": {"kind": "Secret", "name": "target", "wakeOn": []}});
    let patch = json!({"patch": {"kind": "Secret", "name": "target", "body": {"data": {"v": "bmV3"}}}});

    let _lost = stage.proxy.inject(Fault::LoseReply, |seen| seen.writes("secrets/target"));
    stage.script("writer", json!([get, patch])).await;
    stage.kube.until(SECRET, "unanswered/target", json!({"data": {"v": "bmV3"}})).await;
    // A later reconcile finds nothing to write, as a retry might.
    stage.script("writer", json!([get, get])).await;
    stage.until_answers("writer", json!([{"v": "bmV3"}, {"v": "bmV3"}])).await;
}

#[tokio::test]
async fn a_write_that_may_have_landed_is_not_reported_as_refused_by_its_own_repeat() {
    let stage = Stage::new("repeated").await;
    let _late = stage.proxy.inject(Fault::TimeOutLate, |seen| seen.writes("repeated/configmaps"));
    stage.script("writer", json!([{"create": {"body": {"metadata": {"name": "once"}}}}])).await;
    let answers = async || stage.answers("writer");
    let answers = until("an answer", answers, |answers| !answers.is_empty()).await;
    assert_contains(answers[0].to_string(), "timed out at the test's proxy");
    assert_eq!(stage.proxy.count(|seen| seen.writes("repeated/configmaps")), 2);
}

#[tokio::test]
async fn a_quiet_create_does_not_trigger_its_key_though_the_next_change_does_and_a_patch_cannot_be_quiet() {
    let stage = Stage::new("quiet-write").await;
    let create = json!({"create": {"quiet": true, "body": {"metadata": {"name": "child"}, "data": {"v": "1"}}}});
    let patch = json!({"patch": {"quiet": true, "name": "child", "body": {"data": {"v": "2"}}}});
    stage.script("writer", json!([{"get": {"name": "child"}}, create, patch])).await;
    let answers = stage.until_answers("writer", json!([null, "done", {}])).await;
    assert_contains(answers[2].to_string(), "only a create or a replace can be quiet");
    stage.barrier().await;
    assert_eq!(stage.answers("writer").len(), 1);

    stage.kube.patch(CONFIG_MAP, "quiet-write/child", json!({"data": {"v": "3"}})).await;
    stage.until_answers("writer", json!([{"v": "3"}, {}, {}])).await;
}

#[tokio::test]
async fn a_deletion_of_what_a_reconcile_has_just_created_quietly_triggers_its_key() {
    let stage = Stage::new("quiet-deleted").await;
    let is_last_step = |seen: &Seen| seen.writes("quiet-deleted/configmaps/last");
    let held = stage.proxy.inject(Fault::Hold, is_last_step);
    let create = json!({"create": {"quiet": true, "body": {"metadata": {"name": "child"}}}});
    stage.script("writer", json!([{"get": {"name": "child"}}, create, {"delete": {"name": "last"}}])).await;
    stage.proxy.until_seen(1, is_last_step).await;
    stage.kube.delete(CONFIG_MAP, "quiet-deleted/child").await;
    stage.barrier().await;
    drop(held);
    stage.kube.until(CONFIG_MAP, "quiet-deleted/child", json!({})).await;
}

#[tokio::test]
async fn a_reconcile_reads_its_own_writes_before_the_watch_reports_them() {
    let stage = Stage::new("own-writes").await;
    stage.put("held", json!({"metadata": {"finalizers": ["someone.test/else"]}, "data": {"v": "held"}})).await;
    stage.put("free", json!({"data": {"v": "free"}})).await;
    stage.barrier().await;
    let _lag = stage.proxy.disturb_watches("configmaps", Fault::Lag(Duration::from_secs(2))).await;
    let get = |name| json!({"get": {"name": name, "wakeOn": []}});
    let create = json!({"create": {"body": {"metadata": {"name": "new"}, "data": {"v": "1"}}}});
    let patch = json!({"patch": {"name": "new", "body": {"data": {"v": "2"}}}});
    let cases = [
        ("writer", json!([create, get("new"), patch, get("new")]), json!(["done", {"v": "1"}, "done", {"v": "2"}])),
        ("deletes-free", json!([{"delete": {"name": "free"}}, get("free")]), json!(["done", null])),
        ("deletes-held", json!([{"delete": {"name": "held"}}, get("held")]), json!(["done", {"v": "held"}])),
    ];
    for (name, steps, _) in &cases {
        stage.script(name, steps.clone()).await;
    }
    // The host refuses a deletion while it finds the watch behind, so the reconcile that counts is the first that wrote.
    for (name, _, expected) in cases {
        let first_that_wrote = async || stage.answers(name).into_iter().find(|answers| answers[0] == "done");
        assert_eq!(until(name, first_that_wrote, Option::is_some).await, Some(expected));
    }
}

#[tokio::test]
async fn two_modules_add_and_remove_their_own_finalizers_on_one_object_and_lose_none() {
    const OBJECTS: usize = 12;
    let stage = Stage::new("finalizers").await;
    stage.kube.namespace("finalizers-too").await;
    let both = json!({"apiGroups": [""], "resources": ["configmaps"], "namespaces": ["finalizers", "finalizers-too"], "verbs": ["*"]});
    stage.add_puppet("finalizers-too", json!({"config": {"namespace": "finalizers-too"}, "permissions": [both]})).await;
    for n in 0..OBJECTS {
        for namespace in ["finalizers", "finalizers-too"] {
            let step =
                json!({"hold": [format!("{namespace}.test/x"), {"namespace": "finalizers", "name": format!("o{n}")}]});
            stage.script_with(&format!("{namespace}/{namespace}-{n}"), json!([step]), json!({"strict": ""})).await;
        }
    }
    // Holding the first writes back makes sure that both modules start from the same version.
    let held = stage.proxy.inject(Fault::Hold, |seen| seen.writes("") && seen.path.contains("/configmaps/o"));
    for n in 0..OBJECTS {
        stage.put(&format!("o{n}"), json!({})).await;
    }
    stage.proxy.until_seen(2 * OBJECTS, |seen| seen.writes("") && seen.path.contains("/configmaps/o")).await;
    drop(held);

    for key in (0..OBJECTS).map(|n| format!("finalizers/o{n}")) {
        let finalizers = async || stage.kube.get(CONFIG_MAP, &key).await["metadata"]["finalizers"].clone();
        let finalizers = until("both finalizers", finalizers, |held| items(held).len() >= 2).await;
        let mut names: Vec<_> = items(&finalizers).iter().map(|name| name.as_str().unwrap()).collect();
        names.sort_unstable();
        assert_eq!(names, ["finalizers-too.test/x", "finalizers.test/x"]);
        stage.kube.delete(CONFIG_MAP, &key).await;
        stage.kube.until_gone(CONFIG_MAP, &key).await;
    }
}

#[tokio::test]
async fn a_replace_that_changes_nothing_is_not_sent() {
    let stage = Stage::new("skipped").await;
    stage.put("target", json!({"data": {"v": "1"}})).await;
    stage.script("writer", json!([{"rewrite": {"name": "target"}}])).await;
    stage.until_answers("writer", json!(["done"])).await;
    assert_eq!(stage.proxy.count(|seen| seen.writes("/target")), 0);
}

#[tokio::test]
async fn a_write_that_is_told_to_slow_down_is_sent_again_within_its_reconcile() {
    let stage = Stage::new("throttled").await;
    stage.put("target", json!({})).await;
    let throttled = stage.proxy.inject(Fault::Refuse(429), |seen| seen.writes("/target"));
    stage.script("writer", json!([{"patch": {"name": "target", "body": {"data": {"v": "1"}}}}])).await;
    stage.proxy.until_seen(1, |seen| seen.writes("/target")).await;
    drop(throttled);
    stage.until_answers("writer", json!(["done"])).await;
    assert_eq!(stage.answers("writer").len(), 1);
}

#[tokio::test]
async fn a_key_stays_busy_until_the_write_of_a_stopped_reconcile_has_ended() {
    let stage = Stage::empty("busy", &["--request-timeout=2m"]).await;
    stage.add_puppet("busy", json!({"limits": {"timeout": "1s"}})).await;
    stage.put("target", json!({})).await;
    let held = stage.proxy.inject(Fault::Hold, |seen| seen.writes("/target"));
    stage.script("writer", json!([{"patch": {"name": "target", "body": {"data": {"v": "1"}}}}])).await;
    stage.proxy.until_seen(1, |seen| seen.writes("/target")).await;
    let reconciles = stage.said("writer").len();

    // This one starts later and has the same limit, so when it is stopped the writer has been too.
    stage.script("clock", json!(["spin"])).await;
    stage.until_module("Passing=False", "busy/clock").await;
    stage.script("clock", json!([])).await;
    stage.put("writer", json!({"data": {"woken": "meanwhile"}})).await;
    stage.barrier().await;
    assert_eq!(stage.said("writer").len(), reconciles);
    drop(held);
    stage.until_answers("writer", json!(["done"])).await;
}

//! A small application with data, in a namespace of its own.

use serde_json::{Value, json};

use super::fleet::deployment;
use super::kube::*;

const OBJECTS: [(Kind, &str); 5] =
    [(CONFIG_MAP, "settings"), (SECRET, "key"), (CLAIM, "data"), (DEPLOYMENT, "web"), (SERVICE, "web")];

pub fn claim() -> Value {
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

/// With one replica, whose claim is `data-NAME-0`.
pub fn stateful_set(key: &str) -> Value {
    let mut set = STATEFUL_SET.object(key, deployment(key));
    set["spec"]["volumeClaimTemplates"] = json!([CLAIM.object("data", claim())]);
    set
}

impl Kube {
    pub async fn create_application(&self, name: &str) {
        self.namespace(name).await;
        self.fill_application(name).await;
    }

    pub async fn fill_application(&self, name: &str) {
        let service = json!({"spec": {"selector": {"a": "b"}, "ports": [{"port": 80}]}});
        let bodies =
            [json!({}), json!({"stringData": {"k": "v"}}), claim(), deployment(&format!("{name}/web")), service];
        for ((kind, object), body) in OBJECTS.into_iter().zip(bodies) {
            self.create(kind, &format!("{name}/{object}"), body).await;
        }
    }

    /// The uids of its Namespace and its objects, none of which may be missing or terminating.
    pub async fn application_uids(&self, name: &str) -> Vec<Value> {
        let mut uids = Vec::new();
        let objects = OBJECTS.map(|(kind, object)| (kind, format!("{name}/{object}")));
        for (kind, key) in [(NAMESPACE, name.to_owned())].into_iter().chain(objects) {
            let metadata = self.get(kind, &key).await["metadata"].take();
            assert!(metadata["uid"].is_string() && metadata["deletionTimestamp"].is_null(), "{} {key} is lost", kind.1);
            uids.push(metadata["uid"].clone());
        }
        uids
    }

    /// Returns once a change made on this hub has reached the member, and so have all that were made before.
    pub async fn until_followed(&self, member: &Kube, name: &str) {
        let key = format!("{name}/settings");
        let change = json!({"data": {"v": self.get(CONFIG_MAP, &key).await["metadata"]["resourceVersion"]}});
        self.patch(CONFIG_MAP, &key, change.clone()).await;
        member.until(CONFIG_MAP, &key, change).await;
    }
}

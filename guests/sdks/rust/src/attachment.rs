use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Serialize;
use serde_json::{Value, json};

/// Where a policy wants to be asked. `wasmfleet deploy` shows it to the user, and copies it into the Module.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Attachment(Value);

impl Attachment {
    /// At one of the [`points`](crate::points), or one that another controller opens.
    pub fn at(point: &str) -> Self {
        Self(json!({"point": point}))
    }

    pub(crate) fn of(self, policy: &str) -> Self {
        self.with(&["name"], json!(policy))
    }

    fn with(mut self, path: &[&str], value: Value) -> Self {
        *path.iter().fold(&mut self.0, |parent, key| &mut parent[key]) = value;
        self
    }

    /// From 0 to 999, and lower comes first. The default is 100.
    pub fn order(self, order: u16) -> Self {
        self.with(&["order"], json!(order))
    }

    /// An object goes on when the policy gives no verdict.
    pub fn ignore_failures(self) -> Self {
        self.with(&["failurePolicy"], json!("Ignore"))
    }

    /// From 1 to 30. The default is 5.
    pub fn timeout_seconds(self, seconds: u8) -> Self {
        self.with(&["timeoutSeconds"], json!(seconds))
    }

    /// At admission and at write: for these verbs on these resources, and for those of other calls.
    pub fn rule(self, group: &str, resources: &[&str], verbs: &[&str]) -> Self {
        let rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        let rules = self.0["match"]["rules"].as_array().into_iter().flatten().cloned().chain([rule]).collect();
        self.with(&["match", "rules"], rules)
    }

    /// Only in these namespaces.
    pub fn namespaces(self, names: &[&str]) -> Self {
        self.with(&["match", "namespaces"], json!(names))
    }

    /// At admission: only in namespaces with these labels.
    pub fn namespace_selector(self, selector: &LabelSelector) -> Self {
        self.with(&["match", "namespaceSelector"], json!(selector))
    }

    /// At admission: it may change the object.
    pub fn mutating(self) -> Self {
        self.with(&["webhook", "mutating"], json!(true))
    }

    /// At admission: also for Modules and in the host's own namespace, where a faulty policy can block its own repair.
    pub fn include_host(self) -> Self {
        self.with(&["webhook", "includeHost"], json!(true))
    }

    /// At admission: as the webhook of this name, in the webhook configuration of that name.
    pub fn webhook(self, name: &str, configuration: &str) -> Self {
        self.with(&["webhook", "name"], json!(name)).with(&["webhook", "configuration"], json!(configuration))
    }

    /// At admission: a label for the webhook configuration.
    pub fn configuration_label(self, key: &str, value: &str) -> Self {
        self.with(&["webhook", "labels", key], json!(value))
    }
}

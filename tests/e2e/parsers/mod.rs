//! Our own parsers beside a real API server, on seeded inputs. docs/contributing/parsers.md lists the differences that are allowed.

mod patches;
mod selectors;
mod values;
mod yaml;

use fastrand::Rng;
use http::Method;
use parsers::{Tally, caught, seeds};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::support::kube::{Kind, Kube, widget_crd};
use crate::support::stage::plane;

const WIDGET: Kind = Kind("parser.test/v1", "Widget", "widgets");
const NAMESPACE: &str = "parser-inputs";
const JSON: &str = "application/json";

/// The body, or the message of a refusal.
type Answer<T = Value> = Result<T, String>;

/// With a Widget that holds any spec, and checks a duration against two others.
async fn server() -> Kube {
    static READY: OnceCell<()> = OnceCell::const_new();
    let kube = plane().await;
    let prepare = async || {
        let text = json!({"type": "string", "maxLength": 1000});
        let rule = "duration(self.text) >= duration(self.least) && duration(self.text) <= duration(self.most)";
        let mut crd = widget_crd("parser.test", &[]);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({
            "spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            "duration": {
                "type": "object",
                "properties": {"text": text, "least": text, "most": text},
                "x-kubernetes-validations": [{"rule": rule}],
            },
        });
        kube.namespace(NAMESPACE).await;
        kube.create_crd(&crd).await;
    };
    READY.get_or_init(prepare).await;
    kube
}

fn key(name: &str) -> String {
    format!("{NAMESPACE}/parser-{name}")
}

/// `rest` follows the kind's collection in the URL.
async fn send(kube: &Kube, method: Method, kind: Kind, rest: &str, content_type: &str, body: String) -> Answer<String> {
    let root = if kind.0.contains('/') { "apis" } else { "api" };
    let path = format!("/{root}/{}/namespaces/{NAMESPACE}/{}{rest}", kind.0, kind.2);
    verdict(kube.send_text(method, &path, content_type, body).await)
}

/// Any other failure says nothing of the input. A patch that does not apply may get a 500.
fn verdict<T>(answer: Result<T, (u16, String)>) -> Answer<T> {
    answer.map_err(|(code, message)| {
        assert!(matches!(code, 400 | 422 | 500), "{code}: {message}");
        message
    })
}

/// What a patch would make of the object.
async fn patched(kube: &Kube, kind: Kind, name: &str, patch_type: &str, patch: &Value) -> Answer {
    let (rest, content_type) = (format!("/parser-{name}?dryRun=All"), format!("application/{patch_type}-patch+json"));
    let text = send(kube, Method::PATCH, kind, &rest, &content_type, patch.to_string()).await?;
    Ok(serde_json::from_str(&text).unwrap())
}

/// `check` panics if the server's answer is not ours, and says whether the input was accepted.
async fn compare<T>(
    cases: u64,
    generate: impl Fn(&mut Rng) -> String,
    ask: impl AsyncFn(u64, &str) -> T,
    check: impl Fn(&str, T) -> bool,
) {
    let mut tally = Tally::default();
    for seed in seeds(cases) {
        let input = generate(&mut Rng::with_seed(seed));
        let answer = ask(seed, &input).await;
        tally.add(seed, &input, caught(|| check(&input, answer)));
    }
    tally.close("e2e");
}

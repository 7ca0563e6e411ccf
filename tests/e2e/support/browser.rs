//! Headless Chromium, driven over its DevTools pipe. It exits when the pipe closes, so it cannot outlive a test.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::{TIMEOUT, scratch, until};

/// The last of them keeps every request on loopback.
const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];
const DESKTOP: u32 = 1280;
const PHONE: u32 = 375;

pub struct Browser {
    commands: ChildStdin,
    answers: BufReader<ChildStdout>,
    _process: Child,
    _temporary: tempfile::TempDir,
    session: Option<Value>,
    last_id: u64,
    /// Every address that a page has asked for.
    pub requested: Vec<String>,
    /// Uncaught exceptions, and whatever the content security policy has blocked.
    pub errors: Vec<String>,
}

impl Browser {
    pub async fn start(name: &str) -> Self {
        let dir = scratch(&format!("browser-{name}"));
        // The path of a socket in it has to be short.
        let temporary = tempfile::tempdir().unwrap();
        let is_root = dir.metadata().unwrap().uid() == 0;
        let mut process = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .args(FLAGS)
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", dir.display()))
            .env("HOME", &dir)
            .env("TMPDIR", temporary.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(dir.join("chromium.log")).unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut browser = Self {
            commands: process.stdin.take().unwrap(),
            answers: BufReader::new(process.stdout.take().unwrap()),
            _process: process,
            _temporary: temporary,
            session: None,
            last_id: 0,
            requested: Vec::new(),
            errors: Vec::new(),
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"})).await["targetId"].take();
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true})).await;
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Network", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({})).await;
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await;
        browser.resize(DESKTOP).await;
        browser
    }

    async fn try_call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.commands.write_all(format!("{command}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            tokio::time::timeout(TIMEOUT, self.answers.read_until(0, &mut bytes)).await.expect(method).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended; see its chromium.log");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let params = &message["params"];
            match message["method"].as_str() {
                Some("Network.requestWillBeSent") => {
                    self.requested.push(params["request"]["url"].as_str().unwrap().into())
                }
                Some("Runtime.exceptionThrown") => self.errors.push(params.to_string()),
                Some("Log.entryAdded") if params["entry"]["source"] == "security" => {
                    self.errors.push(params.to_string())
                }
                _ if message["id"] != self.last_id => {}
                _ if message["error"].is_null() => return Ok(message["result"].take()),
                _ => return Err(message["error"].take()),
            }
        }
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).await.unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    /// Null while one page is giving way to the next.
    pub async fn evaluate(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.try_call("Runtime.evaluate", params).await.unwrap_or_default();
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        answer["result"]["value"].take()
    }

    /// Does something that leads to another page, and waits until that has loaded.
    async fn navigating(&mut self, action: impl AsyncFnOnce(&mut Self)) {
        self.evaluate("window.isOld = true").await;
        action(self).await;
        let has_loaded = async || self.evaluate("!window.isOld && document.readyState == 'complete'").await;
        until("the next page", has_loaded, |has_loaded| *has_loaded == true).await;
    }

    pub async fn open(&mut self, address: &str) {
        self.navigating(async |browser| drop(browser.call("Page.navigate", json!({"url": address})).await)).await;
    }

    pub async fn click(&mut self, selector: &str) {
        self.until(selector, "").await;
        let script = format!("document.querySelector({}).click()", json!(selector));
        self.navigating(async |browser| drop(browser.evaluate(&script).await)).await;
    }

    /// Presses Tab until the element has the focus.
    pub async fn tab_to(&mut self, selector: &str) {
        for _ in 0..200 {
            self.press("Tab", 9, "").await;
            if self.has_focus(selector).await {
                return;
            }
        }
        panic!("the Tab key does not reach {selector}");
    }

    pub async fn has_focus(&mut self, selector: &str) -> bool {
        self.evaluate(&format!("document.activeElement.matches({})", json!(selector))).await == true
    }

    pub async fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text})).await;
    }

    /// On a link, or in a form.
    pub async fn press_enter(&mut self) {
        self.navigating(async |browser| browser.press("Enter", 13, "\r").await).await;
    }

    async fn press(&mut self, key: &str, code: u8, text: &str) {
        let event = json!({"type": "keyDown", "key": key, "windowsVirtualKeyCode": code, "text": text});
        self.call("Input.dispatchKeyEvent", event).await;
    }

    /// What a user reads in the first match, on one line. None if nothing matches.
    pub async fn text(&mut self, selector: &str) -> Option<String> {
        let text = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector))).await;
        Some(text.as_str()?.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// Waits, with no reload, until the element has this in its text. Returns all of the text.
    pub async fn until(&mut self, selector: &str, part: &str) -> String {
        let look = async || (self.text(selector).await, self.text("main").await);
        let has_it = |(text, _): &(Option<String>, _)| text.as_ref().is_some_and(|text| text.contains(part));
        until(&format!("{part:?} in {selector}"), look, has_it).await.0.unwrap()
    }

    pub async fn until_without(&mut self, selector: &str, part: &str) {
        let lacks_it = |text: &Option<String>| text.as_ref().is_none_or(|text| !text.contains(part));
        until(&format!("{part:?} to leave {selector}"), async || self.text(selector).await, lacks_it).await;
    }

    async fn resize(&mut self, width: u32) {
        let metrics = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics).await;
    }

    /// Saves the page in both themes and at a phone's width. It fails if the page is wider than the screen, or if the
    /// themes have the same background.
    pub async fn photograph(&mut self, name: &str) {
        let mut backgrounds = Vec::new();
        for (variant, theme, width) in
            [("phone", "light", PHONE), ("dark", "dark", DESKTOP), ("light", "light", DESKTOP)]
        {
            self.resize(width).await;
            self.call(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": theme}]}),
            )
            .await;
            let size = self.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]").await;
            assert!(size[0].as_u64().unwrap() <= width.into(), "{name} is {} pixels wide as {variant}", size[0]);
            backgrounds.push(self.evaluate("getComputedStyle(document.body).backgroundColor").await);
            let clip =
                json!({"x": 0, "y": 0, "width": width, "height": size[1].as_u64().unwrap().min(2000), "scale": 1});
            let picture =
                self.call("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true})).await;
            let png = STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
            std::fs::write(scratch("screenshots").join(format!("{name}-{variant}.png")), png).unwrap();
        }
        assert_ne!(backgrounds[1], backgrounds[2]);
    }
}

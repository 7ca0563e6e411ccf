//! What an API server's audit log says. Tests poll logs of many megabytes, so each line is parsed only once.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::Value;
use wasmfleet_local::User;

use super::kube::Kube;

#[derive(Default)]
struct Log {
    bytes_read: u64,
    requests: Vec<String>,
    births_and_deaths: Vec<Value>,
}

impl Log {
    fn add(&mut self, line: &str) {
        let is_request = line.contains(r#""stage":"RequestReceived""#);
        if !is_request && !line.contains(r#""code":201"#) {
            return;
        }
        let entry: Value = serde_json::from_str(line).unwrap();
        let (user, verb) = (&entry["user"]["username"], entry["verb"].as_str().unwrap());
        if user == User::Admin.name() {
            return;
        }
        if is_request && user != User::ControllerManager.name() {
            let join = |fields: [&str; 2]| {
                fields.iter().filter_map(|field| entry["objectRef"][field].as_str()).collect::<Vec<_>>().join("/")
            };
            self.requests.push(format!("{verb} {} {}", join(["resource", "subresource"]), join(["namespace", "name"])));
        }
        if verb == if is_request { "delete" } else { "create" } {
            self.births_and_deaths.push(entry);
        }
    }
}

impl Kube {
    /// The requests so far that came from neither a test nor the control plane, as `verb resource/subresource key`.
    pub fn audit(&self) -> Vec<String> {
        self.audited().requests.clone()
    }

    /// The audit entries of each create that succeeded and each delete that was asked for, apart from a test's own.
    pub fn births_and_deaths(&self) -> Vec<Value> {
        self.audited().births_and_deaths.clone()
    }

    fn audited(&self) -> MappedMutexGuard<'static, Log> {
        static LOGS: Mutex<BTreeMap<PathBuf, Log>> = Mutex::new(BTreeMap::new());
        let mut log = MutexGuard::map(LOGS.lock(), |logs| logs.entry(self.audit_log.clone()).or_default());
        let (mut file, mut added) = (File::open(&self.audit_log).unwrap(), String::new());
        file.seek(SeekFrom::Start(log.bytes_read)).unwrap();
        file.read_to_string(&mut added).unwrap();
        for line in added.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            log.bytes_read += line.len() as u64;
            log.add(line);
        }
        log
    }
}

//! A command that goes on printing, and `wasmfleet dashboard` with a browser on it.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use serde_json::json;
use wasmfleet_local::Process;

use super::browser::Browser;
use super::{binary, scratch, until};

pub fn start_command(name: &str, arguments: &[&str], environment: &[(&str, &str)]) -> Process {
    let mut command = Command::new(binary());
    command.args(arguments).envs(environment.iter().copied());
    Process::spawn(name, &mut command, &scratch("commands").join(format!("{name}.log"))).unwrap()
}

/// Returns all that it has printed, with single spaces.
pub async fn until_printed(process: &Process, part: &str) -> String {
    let printed = async || process.log().split_whitespace().collect::<Vec<_>>().join(" ");
    until(part, printed, |printed| printed.contains(part)).await
}

pub async fn address_of(dashboard: &Process) -> String {
    let printed = until_printed(dashboard, "is at that address").await;
    printed.split(' ').rfind(|word| word.starts_with("http://127.0.0.1:")).unwrap().into()
}

pub struct Dashboard {
    pub process: Process,
    pub address: String,
    browser: Browser,
}

impl Dashboard {
    pub async fn start(name: &str, kubeconfig: &str, flags: &[&str]) -> Self {
        let arguments = [&["dashboard", "--no-open", "--kubeconfig", kubeconfig], flags].concat();
        let process = start_command(&format!("dashboard-{name}"), &arguments, &[]);
        let (address, browser) = tokio::join!(address_of(&process), Browser::start(name));
        Self { process, address, browser }
    }

    pub async fn visit(&mut self, page: &str) {
        self.browser.open(&format!("{}{page}", self.address)).await;
    }

    /// Waits until the grid's one column has these words for these members.
    pub async fn until_cells(&mut self, cells: &[(&str, &str)]) {
        let script = "Object.fromEntries([...document.querySelectorAll('#grid tbody tr')].map(row => \
            [row.querySelector('th a').innerText, row.querySelector('td')?.innerText.split('\\n')[0]]))";
        let wanted = json!(cells.iter().copied().collect::<std::collections::BTreeMap<_, _>>());
        let look = async || (self.browser.evaluate(script).await, self.browser.text("#reasons").await);
        until(&format!("the cells {wanted}"), look, |(shown, _)| super::has(shown, &wanted)).await;
    }

    /// Checks what must hold for every page that was shown.
    pub fn finish(self) {
        let outside: Vec<_> = self.requested.iter().filter(|address| !address.starts_with(&self.address)).collect();
        assert!(outside.is_empty() && self.errors.is_empty(), "{outside:?} {:?}", self.errors);
    }
}

impl Deref for Dashboard {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl DerefMut for Dashboard {
    fn deref_mut(&mut self) -> &mut Browser {
        &mut self.browser
    }
}

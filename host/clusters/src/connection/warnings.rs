//! An API server's `Warning` headers, such as for a field that it dropped or a deprecated kind.

use std::collections::HashSet;

use http::{HeaderMap, header};
use parking_lot::Mutex;

const MAX_REMEMBERED: usize = 256;
const MAX_CHARACTERS: usize = 1024;

/// The warnings that were logged. A controller repeats its requests, and the server its warnings.
#[derive(Default)]
pub(super) struct Warnings(Mutex<HashSet<String>>);

impl Warnings {
    pub fn new_in(&self, headers: &HeaderMap) -> Vec<String> {
        let mut new = Vec::new();
        for header in headers.get_all(header::WARNING) {
            let warning = text(&String::from_utf8_lossy(header.as_bytes()));
            let mut logged = self.0.lock();
            if logged.len() >= MAX_REMEMBERED {
                logged.clear();
            }
            if logged.insert(warning.clone()) {
                new.push(warning);
            }
        }
        new
    }
}

/// Kubernetes sends the code 299, a dash for the agent, and the text in quotes.
fn text(header: &str) -> String {
    let quoted = header.trim_start_matches("299 - ");
    serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned()).chars().take(MAX_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_warning_is_new_once() {
        let warnings = Warnings::default();
        let mut headers = HeaderMap::new();
        headers.append(header::WARNING, r#"299 - "unknown field \"x\"""#.parse().unwrap());
        assert_eq!(warnings.new_in(&headers), [r#"unknown field "x""#]);
        headers.append(header::WARNING, r#"299 - "deprecated""#.parse().unwrap());
        assert_eq!(warnings.new_in(&headers), ["deprecated"]);
    }
}

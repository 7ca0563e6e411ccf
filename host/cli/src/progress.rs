//! What a long command is waiting for, on stderr: a spinner on a terminal, and plain lines elsewhere.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_engine::one_line;

const SPIN: Duration = Duration::from_millis(100);
/// Without a terminal, a step gets a line once it has lasted this long, and at most one more in each such time.
const PLAIN_PERIOD: Duration = Duration::from_secs(2);

/// Steps may overlap, and each has its own line.
static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// It lasts until it is dropped. Whatever is printed meanwhile has to go through [`Self::pausing`].
pub struct Step {
    title: String,
    spinner: ProgressBar,
    /// The line for when there is no terminal.
    latest: Arc<Mutex<String>>,
    _plain_lines: Option<AbortOnDropHandle<()>>,
    /// Set if its line stays on the terminal, with the time that it took.
    announced_at: Option<Instant>,
}

impl Step {
    /// For a step that is mostly quick, and then leaves no trace.
    pub fn begin(title: &str) -> Self {
        Self::new(title, false)
    }

    /// For a step that always takes a while.
    pub fn announce(title: &str) -> Self {
        Self::new(title, true)
    }

    fn new(title: &str, is_announced: bool) -> Self {
        let title = one_line(title);
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}").expect("a valid template");
        let spinner = SPINNERS.add(ProgressBar::new_spinner().with_style(style).with_message(title.clone()));
        let latest = Arc::new(Mutex::new(title.clone()));
        let mut plain_lines = None;
        if SPINNERS.is_hidden() {
            let mut said = String::new();
            if is_announced {
                eprintln!("{title}");
                said.clone_from(&title);
            }
            plain_lines = Some(AbortOnDropHandle::new(tokio::spawn(print_changes(latest.clone(), said))));
        } else {
            spinner.enable_steady_tick(SPIN);
        }
        Self { title, spinner, latest, _plain_lines: plain_lines, announced_at: is_announced.then(Instant::now) }
    }

    pub fn update(&self, detail: &str) {
        let line = if detail.is_empty() { self.title.clone() } else { format!("{}: {}", self.title, one_line(detail)) };
        self.spinner.set_message(line.clone());
        *self.latest.lock() = line;
    }

    pub fn pausing<T>(&self, print: impl FnOnce() -> T) -> T {
        SPINNERS.suspend(print)
    }
}

async fn print_changes(latest: Arc<Mutex<String>>, mut said: String) {
    loop {
        tokio::time::sleep(PLAIN_PERIOD).await;
        let line = latest.lock().clone();
        if line != said {
            eprintln!("{line}");
            said = line;
        }
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
        SPINNERS.remove(&self.spinner);
        if let Some(began) = self.announced_at.filter(|_| !SPINNERS.is_hidden()) {
            self.pausing(|| eprintln!("{} ({}s)", self.title, began.elapsed().as_secs()));
        }
    }
}

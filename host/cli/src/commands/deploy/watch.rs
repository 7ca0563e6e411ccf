//! `deploy --watch`.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::TryFutureExt;

use super::{Args, deploy};
use crate::output::printable;
use crate::project::{self, BuildOptions, OUTPUT, Project};

const POLL: Duration = Duration::from_millis(200);

pub async fn run(args: &Args) -> Result<()> {
    let dir = &args.component;
    ensure!(dir.is_dir(), "--watch needs a project's folder");
    let project = Project::open(dir)?;
    let look = || {
        let mut files = project::files(dir);
        files.remove(&dir.join(OUTPUT));
        files
            .extend(args.config.iter().filter_map(|path| Some((path.clone(), path.metadata().ok()?.modified().ok()?))));
        files
    };
    loop {
        // The files' times are read before the build, so that a save during it is not missed. For the same reason the
        // build runs even if the output looks up to date.
        let seen = look();
        if let Err(error) = project.build(BuildOptions::default()).and_then(|()| deploy(args)).await {
            eprintln!("error: {}", printable(&format!("{error:#}")));
        }
        eprintln!("Watching for changes. Ctrl-C stops, and leaves the Module as it is.");
        let mut latest = seen.clone();
        // An editor may save in several steps, so the files have to hold still for one round.
        while std::mem::replace(&mut latest, look()) != latest || latest == seen {
            tokio::time::sleep(POLL).await;
        }
    }
}

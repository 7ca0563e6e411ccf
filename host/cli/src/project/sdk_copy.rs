//! A project's own copy of its SDK, against the one in this binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Language, Project, SCRATCH, files, template};

pub struct SdkCopy {
    project: PathBuf,
    /// By their paths below `sdk`.
    current: BTreeMap<PathBuf, Vec<u8>>,
}

impl SdkCopy {
    pub fn of(Project { dir, language }: &Project) -> Result<Self> {
        let sdk = dir.join("sdk");
        ensure!(!sdk.is_symlink(), "{} is a link, so update what it points to", sdk.display());
        ensure!(
            !sdk.exists() || sdk.join("wit/wasmfleet.wit").is_file() && Language::of(&sdk) == Some(*language),
            "{} is no copy of the SDK for a project with a {}, so nothing was changed",
            sdk.display(),
            language.marker()
        );
        let below_sdk = |(path, bytes): (PathBuf, _)| Some((path.strip_prefix("sdk").ok()?.to_owned(), bytes));
        let current = template::files(*language, false, "any").into_iter().filter_map(below_sdk).collect();
        Ok(Self { project: dir.clone(), current })
    }

    /// The files that are changed, missing or left over.
    pub fn differing(&self) -> BTreeSet<PathBuf> {
        let sdk = self.project.join("sdk");
        let present = files(&sdk).into_keys().filter_map(|path| Some(path.strip_prefix(&sdk).ok()?.to_owned()));
        let differs = |name: &PathBuf| fs::read(sdk.join(name)).ok().as_ref() != self.current.get(name);
        present.chain(self.current.keys().cloned()).filter(differs).collect()
    }

    /// Returns where the old copy is kept, since it may have edits. None if there was none.
    pub fn replace(&self) -> Result<Option<PathBuf>> {
        let (sdk, scratch) = (self.project.join("sdk"), self.project.join(SCRATCH));
        let swap = || {
            fs::create_dir_all(&scratch)?;
            let unfinished = tempfile::tempdir_in(&scratch)?;
            let new = unfinished.path().join("sdk");
            for (name, bytes) in &self.current {
                let path = new.join(name);
                path.parent().map(fs::create_dir_all).transpose()?;
                fs::write(path, bytes)?;
            }
            if !sdk.exists() {
                return fs::rename(new, &sdk).map(|()| None);
            }
            let mut places = (1..).map(|number| scratch.join(format!("old-sdk-{number}")));
            let old = places.find(|place| !place.exists()).unwrap_or_default();
            fs::rename(&sdk, &old)?;
            fs::rename(new, &sdk).or_else(|error| fs::rename(&old, &sdk).and(Err(error))).map(|()| Some(old))
        };
        swap().with_context(|| format!("cannot replace {}", sdk.display()))
    }

    /// Only the package for controller-runtime has dependencies, which the project's go.mod must follow.
    pub fn needs_tidying(&self) -> bool {
        fs::read_to_string(self.project.join("go.mod")).is_ok_and(|text| text.contains("sdk/controllerruntime"))
    }
}

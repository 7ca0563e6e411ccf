//! The projects that `wasmfleet new` writes, which are those in guests/examples.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::Language;

static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/templates.rs"));
const PLACEHOLDER: &str = "my-guest";

/// The paths and contents of a project of this name.
pub fn files(language: Language, is_policy: bool, name: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let language = language.to_possible_value().unwrap_or_default();
    files_of(&format!("{}-{}", language.get_name(), if is_policy { "policy" } else { "controller" }), name)
}

/// The same for a Go controller that is written with controller-runtime.
pub fn controller_runtime_files(name: &str) -> Vec<(PathBuf, Vec<u8>)> {
    files_of("go-controller-runtime", name)
}

fn files_of(template: &str, name: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let file = |(path, bytes): &(&str, &[u8])| {
        let path = Path::new(path).strip_prefix(template).ok()?;
        let text = if path.starts_with("sdk") { None } else { str::from_utf8(bytes).ok() };
        let text = text.map(|text| match path.to_str() {
            // In this repository it is a member of the workspace, and so has a name of its own.
            Some("Cargo.toml") => text.replace(template, name).replace("../../sdks/rust", "sdk") + "\n[workspace]\n",
            _ => text.replace(PLACEHOLDER, name),
        });
        Some((path.to_owned(), text.map_or(bytes.to_vec(), String::into_bytes)))
    };
    FILES.iter().filter_map(file).collect()
}

/// A name that will do for a Module, and for a package in each language.
pub fn name_for(folder: &str) -> String {
    let lower = folder.to_lowercase();
    let words: Vec<_> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let starts_well = words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()));
    let name = (!starts_well).then_some("guest").into_iter().chain(words).collect::<Vec<_>>().join("-");
    name[..name.len().min(63)].trim_end_matches('-').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_usable_name() {
        assert_eq!(["My Controller_2", "2fa", "日本"].map(name_for), ["my-controller-2", "guest-2fa", "guest"]);
    }

    #[test]
    fn every_template_has_its_sdk_wit_module_cases_and_readme() {
        for (language, is_policy) in
            Language::value_variants().iter().flat_map(|language| [(*language, false), (*language, true)])
        {
            let files = files(language, is_policy, "mine");
            for needed in
                [language.marker(), "sdk/wit/wasmfleet.wit", "module.yaml", "cases", "README.md", ".gitignore"]
            {
                assert!(
                    files.iter().any(|(path, _)| path.starts_with(needed)),
                    "{needed} beside {}",
                    language.marker()
                );
            }
        }
    }
}

//! In the engine, a folder imports only from the layers above it.

use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::releases::{files, repository, text};

/// The folders of one layer do not import each other either.
const LAYERS: &[&[&str]] = &[
    &["util"],
    &["api"],
    &["grant", "queue", "telemetry"],
    &["revision"],
    &["context"],
    &["call"],
    &["controller", "preview", "admission"],
    &["lifecycle"],
    &["engine", "harness"],
];

fn layer(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|folders| folders.contains(&folder))
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

/// The tokens after a leading `::`.
fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [TokenTree::Punct(a), TokenTree::Punct(b), rest @ ..] if a.as_char() == ':' && b.as_char() == ':' => Some(rest),
        _ => None,
    }
}

/// The first segment of a path, or of each path in a list such as `{api::Rule, util}`.
fn first_segments(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(list) = token else { return vec![token.to_string()] };
    let tokens: Vec<_> = list.stream().into_iter().collect();
    let paths = tokens.split(|token| matches!(token, TokenTree::Punct(punct) if punct.as_char() == ','));
    paths.filter_map(|path| path.first()).flat_map(first_segments).collect()
}

/// The names in the crate's root that the code refers to. `depth` is the number of `super`s that lead to the root.
fn root_names(code: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<_> = code.into_iter().collect();
    let mut found = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = group.delimiter() == Delimiter::Brace && index >= 2 && is_word(&tokens[index - 2], "mod");
            found.extend(root_names(group.stream(), depth + usize::from(is_module)));
            continue;
        }
        let way_to_root = if is_word(token, "crate") { vec!["crate"] } else { vec!["super"; depth] };
        let rest = way_to_root.iter().try_fold(&tokens[index..], |rest, word| match rest {
            [first, rest @ ..] if is_word(first, word) => after_separator(rest),
            _ => None,
        });
        if let Some([next, ..]) = rest {
            found.extend(first_segments(next));
        }
    }
    found
}

/// `file` is relative to the engine's `src`.
fn violations(file: &Path, code: &str) -> Vec<String> {
    let module = file.with_extension("");
    let segments: Vec<_> = module.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
    let (folder, file) = (segments[0], file.display());
    let Some(own_layer) = layer(folder) else { return vec![format!("{file} is in no layer")] };
    let mut names = root_names(code.parse().unwrap(), segments.len());
    // A name that is no folder is a re-export of lib.rs, which could come from any layer.
    names.retain(|name| name != folder && layer(name).is_none_or(|layer| layer >= own_layer));
    names.iter().map(|name| format!("{file} imports {name}")).collect()
}

#[test]
fn each_folder_of_the_engine_imports_only_from_the_layers_above_it() {
    let source = repository().join("host/engine/src");
    for folder in LAYERS.concat() {
        let folder = source.join(folder);
        assert!(folder.is_dir() || folder.with_extension("rs").is_file(), "{} has gone", folder.display());
    }
    let mut found = Vec::new();
    for file in files(&source, "rs").iter().filter(|file| **file != source.join("lib.rs")) {
        found.extend(violations(file.strip_prefix(&source).unwrap(), &text(file)));
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn an_import_against_the_layers_is_caught_in_every_form() {
    for (file, code, expected) in [
        ("api/mod.rs", "use crate::grant::Grant;", "api/mod.rs imports grant"),
        ("queue/mod.rs", "use crate::telemetry::Metrics;", "queue/mod.rs imports telemetry"),
        ("call/read.rs", "use crate::{api::{Rule, Module}, lifecycle::upload};", "call/read.rs imports lifecycle"),
        ("call/read.rs", "fn f() { g(crate::preview::start()) }", "call/read.rs imports preview"),
        ("call/read.rs", "use super::super::engine::Engine;", "call/read.rs imports engine"),
        ("call/mod.rs", "mod tests { use super::super::harness; }", "call/mod.rs imports harness"),
        ("util/text.rs", "use crate::Options;", "util/text.rs imports Options"),
        ("util/text.rs", "use crate::*;", "util/text.rs imports *"),
        ("extras/mod.rs", "", "extras/mod.rs is in no layer"),
    ] {
        assert_eq!(violations(Path::new(file), code), [expected], "{code}");
    }
}

#[test]
fn imports_from_above_and_from_the_same_folder_are_allowed() {
    let code = r#"
        //! See `crate::engine`.
        use super::write::Writer;
        use crate::{api::Rule, call::Effects};
        pub(crate) const TEXT: &str = "crate::engine";
        mod tests { use super::super::engine; }
    "#;
    assert_eq!(violations(Path::new("call/read.rs"), code), [""; 0]);
}

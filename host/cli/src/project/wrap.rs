//! Makes a component of what a compiler leaves.

use std::path::Path;

use anyhow::{Context, Result};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

const WORLD: &str = "controller-and-policy";

/// For a module that says itself which world it is for.
pub fn plain(module: &[u8]) -> Result<Vec<u8>> {
    ComponentEncoder::default().validate(true).module(module)?.encode().context("cannot make a component")
}

/// For a WASI preview 1 module that was written against the WIT in this folder.
pub fn reactor(mut module: Vec<u8>, wit: &Path) -> Result<Vec<u8>> {
    embed(&mut module, wit, WORLD)?;
    // The SDK of release 0.1 has no HTTP client.
    if wit.join("http").is_dir() {
        embed(&mut module, &wit.join("http"), "client")?;
    }
    let encoder = ComponentEncoder::default().validate(true).module(&module)?;
    let mut encoder = encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?;
    encoder.encode().context("cannot make a component; does the program import the SDK?")
}

fn embed(module: &mut Vec<u8>, wit: &Path, world: &str) -> Result<()> {
    let mut resolve = wit_parser::Resolve::default();
    let (package, _) = resolve.push_path(wit).with_context(|| format!("cannot read the WIT in {}", wit.display()))?;
    embed_component_metadata(module, &resolve, resolve.select_world(&[package], Some(world))?, StringEncoding::UTF8)
}

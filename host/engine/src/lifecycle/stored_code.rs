//! Components kept in the cluster, as CodeChunks.
//!
//! They have a kind of their own so that no watch of ConfigMaps or Secrets holds them and no wildcard reaches them.
//! Each piece is compressed on its own, so an upload that was cut short can be finished by any later version.

use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Deserialize;
use serde_json::json;
use wasmfleet_clusters::{Cluster, Objects};
use wasmfleet_sandbox::{LARGEST_COMPONENT, digest};

use crate::api::API_VERSION;

/// Even when it does not compress, a piece in base64 stays within what etcd takes.
const PIECE_BYTES: usize = 768 << 10;

/// When a host first found that no revision needs the piece.
pub(super) const UNUSED_SINCE: &str = "wasmfleet.dev/unused-since";

#[derive(Deserialize)]
struct Chunk {
    metadata: serde_json::Value,
    spec: Piece,
}

#[derive(Deserialize)]
struct Piece {
    chunks: usize,
    gzip: String,
}

impl Piece {
    fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        GzDecoder::new(STANDARD.decode(&self.gzip)?.as_slice()).take(PIECE_BYTES as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn chunk_name(digest: &str, index: usize) -> String {
    format!("{}-{index}", digest.replace(':', "-"))
}

pub(super) async fn chunks(cluster: &Arc<Cluster>) -> Result<Objects> {
    Ok(cluster.objects(API_VERSION, "CodeChunk", None).await?)
}

/// The CodeChunks that hold this code, without their `apiVersion` and `kind`.
pub fn code_chunks(wasm: &[u8]) -> impl Iterator<Item = Result<serde_json::Value>> {
    let (digest, count) = (digest(wasm), wasm.len().div_ceil(PIECE_BYTES));
    wasm.chunks(PIECE_BYTES).enumerate().map(move |(index, piece)| {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(piece)?;
        let spec = json!({"chunks": count, "gzip": STANDARD.encode(gzip.finish()?)});
        Ok(json!({"metadata": {"name": chunk_name(&digest, index)}, "spec": spec}))
    })
}

/// Returns the digest. Uploading again repairs pieces that are missing or damaged, and keeps them from being collected.
pub async fn upload(cluster: &Arc<Cluster>, wasm: &[u8]) -> Result<String> {
    let chunks = chunks(cluster).await?;
    let digest = digest(wasm);
    let count = wasm.len().div_ceil(PIECE_BYTES);
    for (index, (piece, chunk)) in wasm.chunks(PIECE_BYTES).zip(code_chunks(wasm)).enumerate() {
        let (name, mut chunk) = (chunk_name(&digest, index), chunk?);
        if !chunks.create_if_absent(&chunk).await? {
            let stored = chunks.get::<Chunk>(&name).await?;
            let is_sound =
                |stored: &Chunk| stored.spec.chunks == count && stored.spec.bytes().is_ok_and(|bytes| bytes == piece);
            if !stored.is_some_and(|stored| is_sound(&stored) && stored.metadata["annotations"][UNUSED_SINCE].is_null())
            {
                chunk["metadata"]["annotations"] = json!({UNUSED_SINCE: null});
                chunks.merge(&name, &chunk).await?;
            }
        }
    }
    Ok(digest)
}

pub async fn download(cluster: &Arc<Cluster>, wanted: &str) -> Result<Vec<u8>> {
    let chunks = chunks(cluster).await?;
    let mut wasm = Vec::new();
    for index in 0..LARGEST_COMPONENT.div_ceil(PIECE_BYTES) {
        let name = chunk_name(wanted, index);
        let missing =
            || format!("the code is not stored in this cluster (no CodeChunk {name}); `wasmfleet deploy` uploads it");
        let piece = chunks.get::<Chunk>(&name).await?.with_context(missing)?.spec;
        wasm.extend(piece.bytes().with_context(|| format!("CodeChunk {name} is damaged"))?);
        if index + 1 >= piece.chunks {
            break;
        }
    }
    ensure!(digest(&wasm) == wanted, "the stored code is damaged: its digest is {}, not {wanted}", digest(&wasm));
    Ok(wasm)
}

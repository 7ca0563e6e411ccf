//! Compressed JSON, as recordings are kept and Inquiries are answered.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

pub(crate) fn compressed(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&serde_json::to_vec(value)?)?;
    Ok(gzip.finish()?)
}

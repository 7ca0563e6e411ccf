//! Merges a snapshot's data segments.
//!
//! Go's linker writes up to 100,000, which Wizer keeps as empty ones beside 10,000 of its own. A host would visit each
//! in every call. It also maps a memory instead of copying it only if the segments cover at least half of their span.

use anyhow::{Result, bail};
use wasm_encoder::{ConstExpr, DataSection, Module, RawSection};
use wasmparser::{DataKind, DataSectionReader, Operator, Parser, Payload};

/// A longer run of zeros, as in a large array that is never written, is left out.
const MAX_GAP_BYTES: usize = 4 << 20;

pub(super) fn merge(wasm: &[u8]) -> Result<Vec<u8>> {
    let mut module = Module::new();
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::DataSection(segments) => {
                module.section(&merged(segments)?);
            }
            // Only a module with this section can refer to a segment by its number.
            Payload::DataCountSection { .. } => bail!("the module refers to its data segments"),
            other => {
                if let Some((id, range)) = other.as_section() {
                    module.section(&RawSection { id, data: &wasm[range] });
                }
            }
        }
    }
    Ok(module.finish())
}

fn merged(segments: DataSectionReader) -> Result<DataSection> {
    let mut runs: Vec<(usize, Vec<u8>)> = Vec::new();
    for segment in segments {
        let segment = segment?;
        let DataKind::Active { memory_index, offset_expr } = segment.kind else { continue };
        let (0, Operator::I32Const { value }) = (memory_index, offset_expr.get_operators_reader().read()?) else {
            bail!("the module has a data segment of a kind that Go does not write");
        };
        let offset = value.cast_unsigned() as usize;
        match runs.last_mut() {
            Some((start, bytes))
                if offset.checked_sub(*start + bytes.len()).is_some_and(|gap| gap <= MAX_GAP_BYTES) =>
            {
                bytes.resize(offset - *start, 0);
                bytes.extend(segment.data);
            }
            _ => runs.push((offset, segment.data.into())),
        }
    }
    let mut section = DataSection::new();
    for (start, bytes) in runs {
        section.active(0, &ConstExpr::i32_const((start as u32).cast_signed()), bytes);
    }
    Ok(section)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(passive: usize, active: &[(i32, &[u8])]) -> Vec<u8> {
        let mut section = DataSection::new();
        for _ in 0..passive {
            section.passive([]);
        }
        for (offset, bytes) in active {
            section.active(0, &ConstExpr::i32_const(*offset), bytes.iter().copied());
        }
        let mut module = Module::new();
        module.section(&section);
        module.finish()
    }

    #[test]
    fn near_segments_become_one_a_far_one_stays_and_empty_ones_go() {
        let far = 8 << 20;
        let merged = merge(&module(3, &[(16, b"ab"), (20, b"c"), (21, b"d"), (far, b"e")])).unwrap();
        assert_eq!(merged, module(0, &[(16, b"ab\0\0cd"), (far, b"e")]));
    }
}

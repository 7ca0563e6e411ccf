//! Random bytes: secure ones, and a seeded sequence that a dry run or a replay can repeat.

use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest, Sha256};

pub(crate) type Seed = [u8; 32];

/// WASI asks for each byte apart, so a system call for each request would be slow.
pub(crate) fn random_bytes(bytes: &mut [u8]) {
    rand::fill(bytes);
}

/// Recordings hold the seed alone, so what follows from one must never change.
pub(crate) struct SeededRng {
    pub seed: Seed,
    draws: AtomicU64,
}

impl SeededRng {
    pub fn new_seed() -> Seed {
        let mut seed = Seed::default();
        random_bytes(&mut seed);
        seed
    }

    pub fn new(seed: Seed) -> Self {
        Self { seed, draws: AtomicU64::new(0) }
    }

    pub fn fill(&self, bytes: &mut [u8]) {
        for block in bytes.chunks_mut(32) {
            let number = self.draws.fetch_add(1, Ordering::Relaxed);
            let draw = Sha256::new().chain_update(self.seed).chain_update(number.to_le_bytes());
            block.copy_from_slice(&draw.finalize()[..block.len()]);
        }
    }
}

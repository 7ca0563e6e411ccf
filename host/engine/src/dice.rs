//! Random bytes that can be had again.

use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest, Sha256};

pub(crate) type Seed = [u8; 32];

/// Recordings hold the seed alone, so what follows from one must never change.
pub(crate) struct Dice {
    pub seed: Seed,
    draws: AtomicU64,
}

impl Dice {
    pub fn new_seed() -> Seed {
        let mut seed = Seed::default();
        crate::pass::random_bytes(&mut seed);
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

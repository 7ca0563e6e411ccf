//go:build wasmfleet_snapshot

package rand

import (
	"internal/byteorder"
	"runtime"
)

func (*runtimeSource) Int63() int64 { return int64(runtime.WasmfleetRand() >> 1) }

func (*runtimeSource) Uint64() uint64 { return runtime.WasmfleetRand() }

// Seed is the library's own, unless the seed is the present time. A snapshot learns of the generator.
func (rng *rngSource) Seed(seed int64) {
	if runtime.WasmfleetIsNow(uint64(seed)) {
		rng.fill(runtime.WasmfleetSeed(uint64(seed)))
	} else {
		rng.plainSeed(seed)
	}
	if runtime.WasmfleetIsBuilding() {
		seeded, trial := *rng, *rng
		runtime.WasmfleetNoteGenerator(trial.Uint64(), rng.fill, func() bool { return *rng != seeded })
	}
}

// fill expands a seed with SplitMix64. The library's seeding keeps only 31 bits, which would repeat within some tens
// of thousands of reconciles.
func (rng *rngSource) fill(seed [32]byte) {
	state := byteorder.LEUint64(seed[:])
	for i := range rng.vec {
		state += 0x9e3779b97f4a7c15
		value := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		value = (value ^ value>>27) * 0x94d049bb133111eb
		rng.vec[i] = int64(value ^ value>>31)
	}
	rng.tap = 0
	rng.feed = rngLen - rngTap
}

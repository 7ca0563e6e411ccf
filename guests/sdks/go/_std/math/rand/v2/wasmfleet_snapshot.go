//go:build wasmfleet_snapshot

package rand

import (
	"internal/byteorder"
	"runtime"
)

func (runtimeSource) Uint64() uint64 { return runtime.WasmfleetRand() }

func NewPCG(seed1, seed2 uint64) *PCG {
	p := new(PCG)
	p.Seed(seed1, seed2)
	return p
}

// Seed is the library's own, unless a seed is the present time. A snapshot learns of the generator.
func (p *PCG) Seed(seed1, seed2 uint64) {
	if runtime.WasmfleetIsNow(seed1) || runtime.WasmfleetIsNow(seed2) {
		p.fill(runtime.WasmfleetSeed(seed1 + 2*seed2))
	} else {
		p.plainSeed(seed1, seed2)
	}
	if runtime.WasmfleetIsBuilding() {
		seeded, trial := *p, *p
		runtime.WasmfleetNoteGenerator(trial.Uint64(), p.fill, func() bool { return *p != seeded })
	}
}

func (p *PCG) fill(seed [32]byte) {
	p.plainSeed(byteorder.LEUint64(seed[:]), byteorder.LEUint64(seed[8:]))
}

func NewChaCha8(seed [32]byte) *ChaCha8 {
	c := new(ChaCha8)
	c.Seed(seed)
	return c
}

// Seed is the library's own. A snapshot learns of the generator.
func (c *ChaCha8) Seed(seed [32]byte) {
	c.plainSeed(seed)
	if runtime.WasmfleetIsBuilding() {
		seeded, trial := *c, *c
		runtime.WasmfleetNoteGenerator(trial.Uint64(), c.plainSeed, func() bool { return *c != seeded })
	}
}

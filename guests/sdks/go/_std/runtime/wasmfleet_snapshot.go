//go:build wasmfleet_snapshot

// What the SDK's package internal/snapshot needs of the runtime. Every package depends on this one, so it only
// records, and leaves the decisions to the SDK.

package runtime

import (
	"internal/byteorder"
	"internal/chacha8rand"
)

// wasmfleetUse is one use of the clock or of randomness during initialisation.
type wasmfleetUse = struct {
	Kind  string
	Stack []uintptr
	// The rest is set if a generator was seeded.
	First    uint64
	Reseed   func([32]byte)
	HasDrawn func() bool
}

var wasmfleet struct {
	isBuilding bool
	uses       []wasmfleetUse
	lastNow    uint64
	hasKey     bool
	key        [32]byte
	hasStream  bool
	stream     chacha8rand.State
	// The runtime may not let a local variable escape to the heap.
	scratch chacha8rand.State
}

// Only the build sets a variable. The guest sees none, as on a host.
func init() {
	if len(envs) == 1 && envs[0] == "WASMFLEET_SNAPSHOT=1" {
		wasmfleet.isBuilding = true
		envs = nil
	}
}

// WasmfleetIsBuilding reports whether a snapshot is about to be taken of this instance.
func WasmfleetIsBuilding() bool { return wasmfleet.isBuilding }

// WasmfleetNote records a use, if a snapshot is about to be taken.
func WasmfleetNote(kind string) { wasmfleetNote(wasmfleetUse{Kind: kind}) }

// WasmfleetNoteGenerator records a generator that has been seeded, and the first value that it will give.
func WasmfleetNoteGenerator(first uint64, reseed func([32]byte), hasDrawn func() bool) {
	wasmfleetNote(wasmfleetUse{Kind: "generator", First: first, Reseed: reseed, HasDrawn: hasDrawn})
}

func wasmfleetNote(use wasmfleetUse) {
	if wasmfleet.isBuilding {
		var stack [48]uintptr
		use.Stack = append([]uintptr(nil), stack[:callers(1, stack[:])]...)
		wasmfleet.uses = append(wasmfleet.uses, use)
	}
}

// WasmfleetNoteNow is told each time that the wall clock is read.
func WasmfleetNoteNow(unixNano int64) {
	wasmfleet.lastNow = uint64(unixNano)
	WasmfleetNote("clock")
}

// WasmfleetIsNow reports whether a seed is the time in nanoseconds. The host's clock counts milliseconds, so calls
// that run at once would share such a seed.
func WasmfleetIsNow(seed uint64) bool { return seed != 0 && seed == wasmfleet.lastNow }

// WasmfleetSeed returns a seed that depends only on the label and on the host's random bytes for this call.
func WasmfleetSeed(label uint64) (seed [32]byte) {
	if !wasmfleet.hasKey {
		if readRandom(wasmfleet.key[:]) != len(wasmfleet.key) {
			fatal("the host has no random bytes")
		}
		wasmfleet.hasKey = true
	}
	key := wasmfleet.key
	byteorder.LEPutUint64(key[:], byteorder.LEUint64(key[:])^label)
	state := &wasmfleet.scratch
	state.Init(key)
	for at := 0; at < len(seed); at += 8 {
		// A new state has more than four values ready.
		value, _ := state.Next()
		byteorder.LEPutUint64(seed[at:], value)
	}
	return seed
}

// WasmfleetRand is the source of the top-level functions of math/rand. Every new map draws from the runtime's own
// generator, so with that one, two revisions would get different values in a dry run.
func WasmfleetRand() uint64 {
	WasmfleetNote("random")
	if !wasmfleet.hasStream {
		wasmfleet.stream.Init(WasmfleetSeed(0))
		wasmfleet.hasStream = true
	}
	for {
		if value, ok := wasmfleet.stream.Next(); ok {
			return value
		}
		wasmfleet.stream.Refill()
	}
}

// wasmfleetEndBuild stops the recording and returns it.
func wasmfleetEndBuild() []wasmfleetUse {
	uses := wasmfleet.uses
	wasmfleet.isBuilding = false
	wasmfleet.uses = nil
	return uses
}

// wasmfleetResume seeds the runtime's generators again. It takes as many bytes from the host as a start does. The key
// of the hash functions stays, since the snapshot's maps depend on it, and each new map has a seed of its own.
func wasmfleetResume() {
	wasmfleet.lastNow = 0
	wasmfleet.hasKey = false
	wasmfleet.hasStream = false
	globalRand.init = false
	randinit()
	mrandinit(getg().m)
}

// wasmfleetData returns the bounds of all that the program can have written. Its static types lie below.
func wasmfleetData() (start, end uintptr) { return firstmoduledata.noptrdata, bloc }

// wasmfleetSpare grows the memory now for what the runtime may allocate outside the heap in a call.
func wasmfleetSpare(bytes uintptr) { sysFreeOS(sbrk(bytes), bytes) }

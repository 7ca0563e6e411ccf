//go:build wasmfleet_snapshot

package maphash

import "runtime"

// MakeSeed is the library's own, and tells the runtime of the use.
func MakeSeed() Seed {
	runtime.WasmfleetNote("hash seed")
	return plainMakeSeed()
}

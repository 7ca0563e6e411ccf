//go:build wasmfleet_snapshot

package syscall

import "runtime"

// RandomGet is the library's own, and tells the runtime of the use. It is the source of crypto/rand.
func RandomGet(b []byte) error {
	runtime.WasmfleetNote("random")
	return plainRandomGet(b)
}

//go:build wasmfleet_snapshot

package time

import "runtime"

// Now is the library's own, and tells the runtime of the reading.
func Now() Time {
	now := plainNow()
	runtime.WasmfleetNoteNow(now.UnixNano())
	return now
}

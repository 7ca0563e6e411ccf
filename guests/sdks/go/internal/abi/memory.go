//go:build wasip1

package abi

import (
	"runtime"
	"unsafe"
)

// Allocate returns memory for the guest's side of a call, which lives as long as the pinner holds it.
func Allocate(pinner *runtime.Pinner, size, _ uintptr) unsafe.Pointer {
	block := allocate(size)
	pinner.Pin(block)
	return block
}

// Nothing in the canonical ABI is aligned to more than a uint64.
func allocate(size uintptr) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(make([]uint64, max(1, (size+7)/8))))
}

// held keeps what the host has written alive, for the collector cannot see the host's 32-bit pointers.
var held []unsafe.Pointer

// Unpin is called once Go values point to all that is still needed of what the host has written.
func Unpin() { held = nil }

var hasHeap bool

func init() { hasHeap = true }

// A guest traps if it calls the host from here, and the collector does: it reads both clocks and may sleep. It neither
// starts nor asks for help while the goroutine is pinned. Growing the heap still reads the monotonic clock, so the
// WASI adapter is told to repeat its last answer.
//
//lint:ignore U1000 The host calls it.
//go:wasmexport cabi_realloc
func realloc(old unsafe.Pointer, oldSize, _, size uintptr) unsafe.Pointer {
	if !hasHeap {
		// The adapter asks for its stack and its state while the runtime is starting.
		return sbrk(size)
	}
	procPin()
	pauseClock(true)
	block := allocate(size)
	copy(unsafe.Slice((*byte)(block), size), unsafe.Slice((*byte)(old), oldSize))
	held = append(held, block)
	pauseClock(false)
	procUnpin()
	return block
}

//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func pauseClock(paused bool)

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

//go:build wasip1

package abi

import "unsafe"

// Pinner stands in for runtime.Pinner, which is slow. Nothing on the heap moves, so it is enough to keep it alive.
type Pinner struct{ held []any }

// Pin is not inlined, so that what it is given cannot stay on the stack, which does move.
//
//go:noinline
func (p *Pinner) Pin(pointer any) {
	if p.held == nil {
		p.held = make([]any, 0, 8)
	}
	p.held = append(p.held, pointer)
}

// Unpin lets go of everything.
//
//go:noinline
func (p *Pinner) Unpin() { p.held = nil }

// Allocate returns memory for the guest's side of a call, which lives as long as the pinner holds it.
func Allocate(pinner *Pinner, size, _ uintptr) unsafe.Pointer {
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

// The WASI adapter asks for its stack and its state, of a page each, when it is first called.
const adapterBytes = 2 * 64 << 10

// reserved is what a snapshot has set aside for the adapter, so that no call has to grow the memory for it.
var reserved []byte

// ReserveForAdapter is called before a snapshot, which is taken without the adapter.
func ReserveForAdapter() { reserved = unsafe.Slice((*byte)(sbrk(adapterBytes)), adapterBytes) }

// StartAdapter is the first thing that an instance of a snapshot does. It leaves the adapter as the runtime's start
// would, with memory outside the heap and a reading of the clock to repeat.
func StartAdapter() {
	hasHeap = false
	nanotime()
	hasHeap = true
}

func allocateForAdapter(size uintptr) unsafe.Pointer {
	if size > uintptr(len(reserved)) {
		return sbrk(size)
	}
	// Taking from the end keeps the slice from pointing past its block.
	block := reserved[uintptr(len(reserved))-size:]
	reserved = reserved[:len(reserved)-len(block)]
	return unsafe.Pointer(unsafe.SliceData(block))
}

// A guest traps if it calls the host from here, and the collector does: it reads both clocks and may sleep. It neither
// starts nor asks for help while the goroutine is pinned. Growing the heap still reads the monotonic clock, so the
// WASI adapter is told to repeat its last answer.
//
//lint:ignore U1000 The host calls it.
//go:wasmexport cabi_realloc
func realloc(old unsafe.Pointer, oldSize, _, size uintptr) unsafe.Pointer {
	if !hasHeap {
		// The adapter asks for its stack and its state while the runtime is starting.
		return allocateForAdapter(size)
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

//go:linkname nanotime runtime.nanotime
func nanotime() int64

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

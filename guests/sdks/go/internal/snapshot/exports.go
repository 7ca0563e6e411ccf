//go:build wasip1 && wasmfleet_snapshot

package snapshot

import (
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
	"unsafe"

	"wasmfleet.dev/sdk/internal/abi"
	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
	"wasmfleet.dev/sdk/internal/warm"
)

const (
	// The build reads lines from this file descriptor.
	toBuild = 3
	// With this much to spare, a usual call has to grow neither the stack nor the memory.
	spareHeap    = 2 << 20
	spareStack   = 48 << 10
	spareOffHeap = 512 << 10
	smallWords   = 256
)

var (
	renewals []renewal
	kept     times
	// scouted has the first value of each generator in the scout's instance.
	scouted = map[uint64]bool{}
)

func init() {
	if isBuilding() {
		warm.Found = reportType
	}
}

func report(format string, values ...any) {
	_, _ = syscall.Write(toBuild, fmt.Appendf(nil, format+"\n", values...))
}

// An interface's second word is its value, which for a reflect.Type is the address of the type's descriptor.
// It is reached as a pointer, since the compiler takes a write of an integer to leave every pointer as it was.
func descriptor(t *reflect.Type) *unsafe.Pointer { return &(*[2]unsafe.Pointer)(unsafe.Pointer(t))[1] }

// A type that reflect has made has no address that another instance would know.
func reportType(t reflect.Type) {
	if start, _ := data(); uintptr(*descriptor(&t)) < start {
		report("type %d", uintptr(*descriptor(&t)))
	}
}

// scout runs in an instance that is then discarded, and has another time and other random bytes.
//
//lint:ignore U1000 The build calls it.
//go:wasmexport wasmfleet-scout
func scout() {
	for _, recorded := range endBuild() {
		if recorded.Kind == generator {
			report("generator %d", recorded.First)
		}
	}
	if host.Exported != nil {
		_, _ = host.Exported.Describe("{}")
	}
}

//lint:ignore U1000 The build calls it.
//go:wasmexport wasmfleet-warm
func warmType(address uint32) {
	t := reflect.TypeFor[int]()
	*descriptor(&t) = unsafe.Add(nil, address)
	warm.Type(t)
}

//lint:ignore U1000 The build calls it.
//go:wasmexport wasmfleet-scouted
func noteScouted(first uint64) { scouted[first] = true }

// prepare is the last call before the snapshot.
//
//lint:ignore U1000 The build calls it.
//go:wasmexport wasmfleet-prepare
func prepare() {
	warm.Found = nil
	for _, step := range warm.Steps {
		step()
	}
	abi.ReserveForAdapter()
	// The goroutines that initialisation has started run during a collection, so their uses are recorded too.
	runtime.GC()
	var main program
	if build, ok := debug.ReadBuildInfo(); ok {
		main = program(build.Main.Path)
	}
	var err error
	if renewals, err = main.plan(recordedUses()); err != nil {
		report("obstacle %v", err)
		return
	}
	runtime.KeepAlive(make([]byte, spareHeap))
	// A call then starts as far from the next collection as it can, with nothing left to sweep.
	runtime.GC()
	kept = findTimes(memory(), time.Now())
	refill()
	// The collector's helpers would otherwise finish in every call that yields.
	for range 10 {
		runtime.Gosched()
	}
	growStack(0)
	spare(spareOffHeap)
}

// resume takes the place of _initialize in the snapshot.
//
//lint:ignore U1000 The host calls it.
//go:wasmexport wasmfleet-resume
func resume() {
	abi.StartAdapter()
	resumeRuntime()
	for _, generator := range renewals {
		generator.reseed(seedFor(generator.label))
	}
	if len(kept.places) > 0 {
		kept.set(memory(), time.Now())
	}
}

func recordedUses() []use {
	var uses []use
	for _, recorded := range endBuild() {
		used := use{kind: recorded.Kind, isFixed: scouted[recorded.First], reseed: recorded.Reseed, hasDrawn: recorded.HasDrawn}
		frames := runtime.CallersFrames(recorded.Stack)
		for more := true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			used.stack = append(used.stack, frame)
		}
		uses = append(uses, used)
	}
	return uses
}

// sample has what most objects have.
type sample struct {
	Any  any
	Time time.Time `json:",omitzero"`
}

// refill undoes what a collection has emptied: the pools, and the allocator's cached span of each size.
func refill() {
	_, _ = document.Convert[sample](sample{Any: map[string]any{"a": []any{"b", 1, true}}})
	for size := 1; size <= smallWords; size++ {
		runtime.KeepAlive(make([]uint64, size))
		runtime.KeepAlive(make([]*int, size))
	}
}

func memory() []uint64 {
	start, end := data()
	start &^= 7
	return unsafe.Slice((*uint64)(unsafe.Add(nil, start)), (end-start)/8)
}

//go:noinline
func growStack(at int) byte {
	var frame [spareStack]byte
	frame[at] = 1
	return frame[len(frame)-1-at]
}

//go:linkname isBuilding runtime.WasmfleetIsBuilding
func isBuilding() bool

//go:linkname seedFor runtime.WasmfleetSeed
func seedFor(label uint64) [32]byte

//go:linkname endBuild runtime.wasmfleetEndBuild
func endBuild() []struct {
	Kind     string
	Stack    []uintptr
	First    uint64
	Reseed   func([32]byte)
	HasDrawn func() bool
}

//go:linkname resumeRuntime runtime.wasmfleetResume
func resumeRuntime()

//go:linkname spare runtime.wasmfleetSpare
func spare(bytes uintptr)

//go:linkname data runtime.wasmfleetData
func data() (start, end uintptr)

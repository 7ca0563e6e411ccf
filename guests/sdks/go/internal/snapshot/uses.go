// Package snapshot lets `wasmfleet build` initialise the program once, so that each call starts from the result.
//
// A snapshot would freeze whatever initialisation took from the clock or from a random generator. The files named
// wasmfleet_snapshot.go in _std record each such use, by wrapping the functions that renames.json names. This package
// renews what it can as each call starts, and refuses the snapshot otherwise.
package snapshot

import (
	"fmt"
	"hash/fnv"
	"runtime"
	"slices"
	"strings"
)

// The kinds of use, as the files in _std name them.
const (
	clock     = "clock"
	random    = "random"
	hashSeed  = "hash seed"
	generator = "generator"
)

// use is one use of the clock or of randomness during initialisation.
type use struct {
	kind string
	// stack has the innermost frame first.
	stack []runtime.Frame
	// The rest is set for a generator. A fixed one had the same seed in an instance with another time and other
	// random bytes.
	isFixed  bool
	reseed   func([32]byte)
	hasDrawn func() bool
}

// renewal is a generator that gets a new seed in each call.
type renewal struct {
	// label depends only on where the generator is made, so that two revisions get the same values in a dry run.
	label  uint64
	reseed func([32]byte)
}

// program is the path of the main module.
type program string

// plan returns the generators that were seeded from the clock or at random. Any other random value would be the same
// in every call, which is an error. So is a time or a hash seed that the author's own code has taken. A library's
// times are left to findTimes, and its hash seeds stay, since it may have built tables with them.
func (p program) plan(uses []use) ([]renewal, error) {
	var renewals []renewal
	isSeed := make([]bool, len(uses))
	made := map[string]int{}
	for i, seeded := range uses {
		if seeded.kind != generator || seeded.isFixed {
			continue
		}
		maker := p.caller(seeded)
		for _, j := range p.seeds(uses[:i], maker) {
			isSeed[j] = true
		}
		if seeded.hasDrawn() {
			return nil, fmt.Errorf("initialisation draws from the random generator that %s makes", p.place(maker))
		}
		made[maker.Function]++
		label := fnv.New64a()
		fmt.Fprint(label, maker.Function, made[maker.Function])
		renewals = append(renewals, renewal{label.Sum64(), seeded.reseed})
	}
	for i, used := range uses {
		caller := p.caller(used)
		switch {
		case isSeed[i]:
		case used.kind == clock && p.owns(caller):
			return nil, fmt.Errorf("%s reads the clock during initialisation", p.place(caller))
		case used.kind == random, used.kind == hashSeed && p.owns(caller):
			if own := slices.IndexFunc(used.stack, p.owns); own >= 0 {
				caller = used.stack[own]
			}
			return nil, fmt.Errorf("%s draws a random value during initialisation", p.place(caller))
		}
	}
	return renewals, nil
}

// seeds returns those of the earlier uses that maker took for the generator which it then made: the ones on its line.
// In a library, the one just before it in the same function will do too. In the author's code, a mistake there would
// hide a time that is kept.
func (p program) seeds(earlier []use, maker runtime.Frame) (found []int) {
	isUnder := func(i int, isOnLine bool) bool {
		return i >= 0 && earlier[i].kind != generator && slices.ContainsFunc(earlier[i].stack, func(frame runtime.Frame) bool {
			return frame.Function == maker.Function && (frame.Line == maker.Line || !isOnLine)
		})
	}
	last := len(earlier) - 1
	for i := last; isUnder(i, true); i-- {
		found = append(found, i)
	}
	if found == nil && !p.owns(maker) && isUnder(last, false) {
		return []int{last}
	}
	return found
}

// caller is the frame that wanted the value. The standard library and the likes of metav1.Now only pass it on.
func (p program) caller(used use) runtime.Frame {
	for _, frame := range used.stack {
		first, _, _ := strings.Cut(frame.File, "/")
		name := frame.Function[strings.LastIndex(frame.Function, ".")+1:]
		if p.owns(frame) || strings.Contains(first, ".") && !strings.HasPrefix(name, "Now") {
			return frame
		}
	}
	return used.stack[0]
}

// The build trims paths, so that a file's name begins with its module's. A dependency's has a version too.
func (p program) owns(frame runtime.Frame) bool {
	return strings.HasPrefix(frame.File, string(p)+"/") && !strings.Contains(frame.File, "@")
}

func (p program) place(frame runtime.Frame) string {
	return fmt.Sprintf("%s:%d", strings.TrimPrefix(frame.File, string(p)+"/"), frame.Line)
}

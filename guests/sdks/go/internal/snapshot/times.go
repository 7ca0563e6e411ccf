package snapshot

import (
	"time"
	"unsafe"
)

// stamp has the layout of a time.Time.
type stamp struct {
	wall, ext uint64
	location  uintptr
}

func stampOf(t time.Time) stamp { return *(*stamp)(unsafe.Pointer(&t)) }

// times are the places where libraries have kept the time of their initialisation, in local time or in UTC.
//
// The build's wall clock stands still at an odd nanosecond, so its readings can be found by their value. That value is
// kept inverted, so that no copy of ours is taken for one.
type times struct {
	notLocal, notUTC stamp
	// places are indexes into the memory. The collector would refuse a pointer to one that is garbage.
	places []int
}

func inverted(s stamp) stamp { return stamp{^s.wall, ^s.ext, ^s.location} }

// The monotonic reading in ext is right as it is, and may be any.
func (t *times) isLocal(s *stamp) bool {
	return ^s.wall == t.notLocal.wall && ^s.location == t.notLocal.location
}

func (t *times) isUTC(s *stamp) bool { return inverted(*s) == t.notUTC }

func findTimes(memory []uint64, built time.Time) times {
	found := times{notLocal: inverted(stampOf(built)), notUTC: inverted(stampOf(built.UTC()))}
	words := memory[:len(memory)-2]
	for i := found.next(words, 0); i < len(words); i = found.next(words, i+1) {
		found.places = append(found.places, i)
	}
	return found
}

// set checks each place in full, since it may have been garbage, and be in other use now.
func (t *times) set(memory []uint64, now time.Time) {
	for _, i := range t.places {
		place := (*stamp)(unsafe.Pointer(&memory[i]))
		if t.isLocal(place) {
			place.wall = stampOf(now).wall
		} else if t.isUTC(place) {
			*place = stampOf(now.UTC())
		}
	}
}

// next is small and apart, since the build's interpreter charges each jump for the whole of its function.
//
//go:noinline
func (t *times) next(words []uint64, i int) int {
	for i < len(words) && ^words[i] != t.notLocal.wall && ^words[i] != t.notUTC.wall {
		i++
	}
	return i
}

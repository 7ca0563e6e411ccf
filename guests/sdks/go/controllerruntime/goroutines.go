package controllerruntime

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

// maxYields lets goroutines end that have nothing left to wait for, such as those of a WaitGroup that is done.
const maxYields = 100

// countGoroutines first lets those end that are about to, since each would hide one that the reconcile leaves.
func countGoroutines() int {
	// Now and then the scheduler resumes the goroutine that has just yielded, but never twice in a row.
	runtime.Gosched()
	runtime.Gosched()
	return runtime.NumGoroutine()
}

// checkGoroutines fails if there are more goroutines than before. The instance ends with the reconcile, so their work
// would otherwise be lost without a word.
func checkGoroutines(before int) error {
	for range maxYields {
		if runtime.NumGoroutine() <= before {
			return nil
		}
		runtime.Gosched()
	}
	stacks := make([]byte, 1<<20)
	return fmt.Errorf("a goroutine%s outlives the reconcile, and cannot run after it: wait for it before Reconcile "+
		"returns, use RequeueAfter for later work, or set the Controller's DiscardGoroutines",
		originOfNewest(string(stacks[:runtime.Stack(stacks, true)])))
}

// originOfNewest says where the goroutine with the highest number in a dump was started.
func originOfNewest(stacks string) string {
	pattern := regexp.MustCompile(`(?s)^goroutine (\d+) .*\ncreated by (\S+)[^\n]*\n\t(\S+)`)
	newest, origin := 0, ""
	for stack := range strings.SplitSeq(stacks, "\n\n") {
		match := pattern.FindStringSubmatch(stack)
		if match == nil {
			continue
		}
		if number, _ := strconv.Atoi(match[1]); number > newest {
			newest, origin = number, fmt.Sprintf(" that %s started at %s", match[2], match[3])
		}
	}
	return origin
}

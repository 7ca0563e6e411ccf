// This guest leaves, as its memo, a value from each of Go's usual generators and what its clocks show.
package main

import (
	crypto "crypto/rand"
	"fmt"
	"hash/maphash"
	v1 "math/rand"
	"math/rand/v2"
	"os"
	"time"

	"example.com/library"
	"github.com/google/uuid"
	names "k8s.io/apimachinery/pkg/util/rand"
	"wasmfleet.dev/sdk"
)

// Object counts the calls of its methods.
type Object struct{}

func (*Object) UnmarshalJSON([]byte) error {
	calls["UnmarshalJSON"]++
	return nil
}

func (*Object) MarshalJSON() ([]byte, error) {
	calls["MarshalJSON"]++
	return []byte("{}"), nil
}

var (
	calls = map[string]int{}
	own   = v1.New(v1.NewSource(time.Now().UnixNano()))
	fixed = rand.New(rand.NewPCG(1, 2))
	timer = time.NewTimer(30 * time.Millisecond)
)

func init() {
	sdk.Export(struct{}{}, module)
}

func main() {}

func module(struct{}) (sdk.Module, error) {
	calls["module"]++
	draw := sdk.Controller[Object]{Name: "draw", For: sdk.NewAPI[Object]("v1", "ConfigMap"), Reconcile: reconcile}
	return sdk.Module{Controllers: []sdk.AnyController{draw}}, nil
}

func reconcile(sdk.Request[Object]) (sdk.Next, error) {
	return sdk.Next{Memo: map[string]any{
		"random": map[string]string{
			"math/rand":             fmt.Sprint(v1.Int63()),
			"math/rand/v2":          fmt.Sprint(rand.Uint64()),
			"crypto/rand":           crypto.Text(),
			"uuid":                  uuid.NewString(),
			"apimachinery":          names.String(16),
			"seeded at start":       fmt.Sprint(own.Int63()),
			"seeded now":            fmt.Sprint(v1.New(v1.NewSource(time.Now().UnixNano())).Int63()),
			"PCG seeded now":        fmt.Sprint(rand.NewPCG(uint64(time.Now().UnixNano()), 0).Uint64()),
			"a library's PCG":       fmt.Sprint(library.PCG.Uint64()),
			"a library's ChaCha8":   fmt.Sprint(library.ChaCha8.Uint64()),
			"by time, via a helper": fmt.Sprint(library.Helped.Int63()),
			"by time, the second":   fmt.Sprint(library.Second.Int63()),
			"a library's, by time":  fmt.Sprint(library.BySeconds.Int63()),
		},
		"hashed": map[string]string{
			"maphash":           fmt.Sprint(maphash.String(maphash.MakeSeed(), "")),
			"a new map's order": orderOfNewMap(),
		},
		"fixed":       fmt.Sprint(library.Fixed.Int63(), fixed.Uint64()),
		"calls":       calls,
		"environment": append(os.Environ(), os.Args...),
		"clocks":      clocks(),
	}}, nil
}

func orderOfNewMap() string {
	fresh := map[int]bool{}
	for digit := range 100 {
		fresh[digit] = true
	}
	var order []int
	for digit := range fresh {
		order = append(order, digit)
	}
	return fmt.Sprint(order)
}

// All are in milliseconds.
func clocks() map[string]int64 {
	shown := map[string]int64{
		"now":        time.Now().UnixMilli(),
		"started":    library.Started.UnixMilli(),
		"startedUTC": library.StartedUTC.UnixMilli(),
		"sinceStart": time.Since(library.Started).Milliseconds(),
	}
	<-timer.C
	shown["afterTimer"] = time.Since(library.Started).Milliseconds()
	time.Sleep(20 * time.Millisecond)
	shown["afterSleep"] = time.Since(library.Started).Milliseconds()
	return shown
}

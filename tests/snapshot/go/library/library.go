// Package library does what dependencies do as they are initialised.
package library

import (
	crypto "crypto/rand"
	v1 "math/rand"
	"math/rand/v2"
	"time"
)

var (
	Started    time.Time
	StartedUTC time.Time
	BySeconds  *v1.Rand
	PCG        *rand.Rand
	ChaCha8    *rand.Rand
)

// Fixed has to give the same values in every call, whatever came before it.
var _, Fixed = time.Now(), v1.New(v1.NewSource(42))

var (
	early          = time.Now().UnixMicro()
	Helped, Second = newRand(early), newRand(early + 1)
)

func newRand(seed int64) *v1.Rand { return v1.New(v1.NewSource(seed)) }

func init() {
	seed := time.Now().Unix()
	BySeconds = v1.New(v1.NewSource(seed))
}

func init() { PCG = rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())) }

func init() {
	var seed [32]byte
	crypto.Read(seed[:])
	ChaCha8 = rand.New(rand.NewChaCha8(seed))
}

func init() {
	Started = time.Now()
	StartedUTC = Started.UTC()
}

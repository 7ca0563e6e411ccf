// Reads a JSON value, and prints its encoding by encoding/json and then the SHA-256 of that, as KubeFleet computes both.
// The takeover test uses it so that its fleet owes nothing to our own encoder.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log"
	"os"
)

func main() {
	var value any
	if err := json.NewDecoder(os.Stdin).Decode(&value); err != nil {
		log.Fatal(err)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n%x", encoded, sha256.Sum256(encoded))
}

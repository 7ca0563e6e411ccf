//go:build !wasmfleet_snapshot || goexperiment.jsonv2

package document

import (
	"encoding/json"
	"strings"
)

func decodeInto(valid string, target any) error {
	decoder := json.NewDecoder(strings.NewReader(valid))
	decoder.UseNumber()
	return decoder.Decode(target)
}

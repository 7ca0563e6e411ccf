//go:build wasmfleet_snapshot && !goexperiment.jsonv2

package document

import "encoding/json"

func decodeInto(valid string, target any) error { return json.WasmfleetDecode([]byte(valid), target) }

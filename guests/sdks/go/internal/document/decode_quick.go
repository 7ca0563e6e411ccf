//go:build wasmfleet_snapshot && !goexperiment.jsonv2

package document

import _ "unsafe"

// It is one of the SDK's additions to the standard library, in _std.
//
//go:linkname decodeInto encoding/json.wasmfleetDecode
func decodeInto(valid string, target any) error

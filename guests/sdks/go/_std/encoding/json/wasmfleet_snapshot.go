//go:build wasmfleet_snapshot && !goexperiment.jsonv2

package json

// wasmfleetDecode is a Decoder with UseNumber, without its first pass, which only checks the syntax.
func wasmfleetDecode(valid string, target any) error {
	state := decodeState{useNumber: true}
	return state.init([]byte(valid)).unmarshal(target)
}

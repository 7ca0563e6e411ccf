//go:build wasmfleet_snapshot && !goexperiment.jsonv2

package json

// WasmfleetDecode is a Decoder with UseNumber, without its first pass, which only checks the syntax.
func WasmfleetDecode(valid []byte, target any) error {
	state := decodeState{useNumber: true}
	return state.init(valid).unmarshal(target)
}

//go:build wasip1

// Answers each ConfigMap's question, and denies the forbidden one.
//
// Generated bindings would be thousands of lines, so it lays the WIT's values out itself, as 32-bit words.
package main

import (
	"encoding/json"
	"fmt"
	"unsafe"
)

func main() {}

// What the host reads and writes is global, since a stack can move. An instance serves one call, so nothing is freed.
var (
	arena     [1 << 17]uint64
	used      uint32
	held      []string
	operation [48]uint32
	answers   [2]uint32
	returned  struct {
		_     uint64
		words [14]uint32
	}
)

func address(pointer unsafe.Pointer) uint32 { return uint32(uintptr(pointer)) }

func at(address uint32) unsafe.Pointer { return unsafe.Add(nil, address) }

func lift(address, length uint32) []byte { return unsafe.Slice((*byte)(at(address)), length) }

func lower(words []uint32, text string) {
	held = append(held, text)
	words[0], words[1] = address(unsafe.Pointer(unsafe.StringData(text))), uint32(len(text))
}

//lint:ignore U1000 The host calls it.
//go:wasmexport cabi_realloc
func realloc(old, oldSize, _, size uint32) uint32 {
	block := address(unsafe.Pointer(&arena[used]))
	used += size/8 + 1
	copy(lift(block, size), lift(old, oldSize))
	return block
}

func question(object []byte) string {
	var configMap struct{ Data map[string]string }
	if len(object) > 0 && json.Unmarshal(object, &configMap) != nil {
		panic("the object is no ConfigMap")
	}
	return configMap.Data["question"]
}

const description = `{
	"controllers": [
		{"name": "answer", "primary": {"apiVersion": "v1", "kind": "ConfigMap"}, "namespaces": [%[1]q], "selector": "ask"}
	],
	"permissions": [{"apiGroups": [""], "resources": ["configmaps"], "namespaces": [%[1]q], "verbs": ["list", "patch"]}],
	"policies": ["judge"],
	"attachments": [{"name": "judge", "point": "admission", "timeoutSeconds": 30, "match": {
		"namespaces": [%[1]q], "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}]
	}}]
}`

//lint:ignore U1000 The host calls it.
//go:wasmexport wasmfleet:guest/module@0.1.0#describe
func describe(config, length uint32) uint32 {
	var settings struct{ Namespace string }
	if err := json.Unmarshal(lift(config, length), &settings); err != nil {
		panic(err)
	}
	lower(returned.words[1:], fmt.Sprintf(description, settings.Namespace))
	return address(unsafe.Pointer(&returned.words))
}

//go:wasmimport wasmfleet:guest/write@0.1.0 submit
func submit(operations, count, answers uint32)

//lint:ignore U1000 The host calls it.
//go:wasmexport wasmfleet:guest/reconciler@0.1.0#reconcile
func reconcile(arguments uint32) uint32 {
	const some, mergePatch = 1, 3
	request := (*[18]uint32)(at(arguments))
	namespace, name, object := request[2:5], request[5:7], request[7:10]
	if uint8(object[0]) == some {
		asked := question(lift(object[1], object[2]))
		lower(operation[19:], "v1")
		lower(operation[21:], "ConfigMap")
		copy(operation[23:], namespace)
		operation[26], operation[27], operation[28] = some, name[0], name[1]
		operation[35] = mergePatch
		lower(operation[36:], fmt.Sprintf(`{"data": {"answer": %q}}`, "go heard "+asked))
		submit(address(unsafe.Pointer(&operation)), 1, address(unsafe.Pointer(&answers)))
		if lift(answers[0], 1)[0] != 0 {
			panic("the write failed")
		}
		fmt.Println("go answered", asked)
	}
	// Zeroes are a success with no timer, memo or options.
	return address(unsafe.Pointer(&returned.words))
}

//lint:ignore U1000 The host calls it.
//go:wasmexport wasmfleet:guest/reviewer@0.1.0#review
func review(_, _, _, _, object, length, _, _, _, _, _, _, _ uint32) uint32 {
	const deny = 1
	if question(lift(object, length)) == "forbidden" {
		returned.words[1] = deny
		lower(returned.words[2:], "go says no")
	}
	return address(unsafe.Pointer(&returned.words))
}

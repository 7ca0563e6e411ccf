// Package warm names the types whose JSON codecs are worth having in a snapshot.
//
// The build describes the guest in an instance that it then discards, and learns of the types there. It fills the
// caches in another instance, where none of the guest's own functions has run.
package warm

import (
	"encoding"
	"encoding/json"
	"reflect"
)

// Found is told of each type during the build. It is nil on a host.
var Found func(reflect.Type)

// Steps are the SDK's own set-up that has to follow the guest's init functions. The build takes them before the
// snapshot. Each must also run by itself when it is first needed, since there may be no snapshot.
var Steps []func()

// Note says that reconciles or reviews are likely to decode or encode a T.
func Note[T any]() {
	if Found != nil {
		Found(reflect.TypeFor[T]())
	}
}

// Type fills the caches that coding a value of this type needs, and calls none of its methods.
func Type(t reflect.Type) {
	// Encoding a nil pointer builds the codec of all that it could point to, and runs none.
	_, _ = json.Marshal(reflect.Zero(reflect.PointerTo(t)).Interface())
	assertAll(t)
}

var asserted = map[reflect.Type]bool{}

// assertAll asks what a decoder asks of each type. The runtime remembers the answers, which take a search of the type's
// methods, and Kubernetes' types have many.
func assertAll(t reflect.Type) {
	if asserted[t] {
		return
	}
	asserted[t] = true
	switch reflect.Zero(reflect.PointerTo(t)).Interface().(type) {
	case json.Unmarshaler, encoding.TextUnmarshaler:
		return
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		assertAll(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			assertAll(field.Type)
		}
	}
}

// Package warm names the types whose JSON codecs are worth having in a snapshot.
//
// The build describes the guest in an instance that it then discards, and learns of the types there. It fills the
// caches in another instance, where none of the guest's own functions has run.
package warm

import (
	"encoding/json"
	"reflect"
)

// Found is told of each type during the build. It is nil on a host.
var Found func(reflect.Type)

// Codecs each fill a library's caches for a type. They must call none of the type's methods.
var Codecs = []func(reflect.Type){standardJSON}

// Steps are the SDK's own set-up that has to follow the guest's init functions. The build takes them before the
// snapshot. Each must also run by itself when it is first needed, since there may be no snapshot.
var Steps []func()

// Note says that reconciles or reviews are likely to decode or encode a T.
func Note[T any]() {
	if Found != nil {
		Found(reflect.TypeFor[T]())
	}
}

// Encoding a nil pointer builds the codec of all that it could point to, and runs none.
func standardJSON(t reflect.Type) {
	_, _ = json.Marshal(reflect.Zero(reflect.PointerTo(t)).Interface())
}

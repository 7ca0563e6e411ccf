package sdk

import (
	"fmt"

	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
)

// Point is a place where a controller lets policies have a say. Declare it in the [Module].
type Point struct {
	// Name has a slash in it.
	Name string `json:"name"`
	// Schema is the object's JSON Schema, as an [Object] or a json.RawMessage. A change that breaks it is a failure.
	Schema any `json:"schema"`
	// ContextSchema is for whoever writes a policy.
	ContextSchema any `json:"contextSchema,omitempty"`
	// Identity has JSON pointers into the object, or into each item if it is an array. A change may leave items out,
	// but not add or repeat one, or alter these.
	Identity []string `json:"identity,omitempty"`
	// MatchOn is a JSON pointer below /object or /context, to the metadata that attachments are matched against in
	// place of the reconciled object's.
	MatchOn string `json:"matchOn,omitempty"`
}

// AttachedPolicy is one that [Consult] would ask.
type AttachedPolicy struct {
	Module, Name string
	// Binding is false if an object can get past it: it only monitors, or its failures are ignored.
	Binding bool
}

// Attached returns the policies at a point, running or not. It is tracked, and granted, as [Consult] is.
func Attached(point string) ([]AttachedPolicy, error) {
	found, err := host.Attached(point)
	var policies []AttachedPolicy
	for _, policy := range found {
		policies = append(policies, AttachedPolicy(policy))
	}
	return policies, fromHost(err)
}

// Consult passes an object through the policies at a point, and returns what they made of it. After any error, leave
// things as they are. It needs the point in a permission's Points, and a change in the policies enqueues the key.
func Consult[T any](point string, object T, context any) (answer T, err error) {
	question, err := document.Encode(&object)
	if err != nil {
		return answer, fmt.Errorf("cannot write the object: %w", err)
	}
	if context == nil {
		context = Object{}
	}
	about, err := document.Encode(context)
	if err != nil {
		return answer, fmt.Errorf("cannot write the context: %w", err)
	}
	text, err := host.Consult(point, question, about)
	if err != nil {
		return answer, fromHost(err)
	}
	return document.Decode[T](text)
}

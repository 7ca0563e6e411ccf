package sdk

import (
	"encoding/json"
	"errors"

	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
)

// Batch makes writes for [Submit]. Its methods mean what those of [API] do, and send nothing.
type Batch[T any] struct{ api API[T] }

// Write has not been sent.
type Write struct {
	operation host.Operation
	err       error
}

// Result is the answer to a [Write].
type Result struct {
	// Object is as it was stored, or just its [API.Fields]. It is nil if a deletion removed it.
	Object json.RawMessage
	// Changed is false when the host knows that nothing changed.
	Changed bool
	Err     error
}

// Batch is for writes that are sent together.
func (a API[T]) Batch() Batch[T] { return Batch[T]{a} }

// Create is [API.Create], unsent.
func (b Batch[T]) Create(object *T) Write {
	text, at, err := b.api.encode(object)
	return Write{b.api.operation(host.Create, at, text), err}
}

// Replace is [API.Replace], unsent.
func (b Batch[T]) Replace(object *T) Write {
	text, at, err := b.api.whole(object)
	return Write{b.api.operation(host.Replace, at, text), err}
}

// Apply is [API.Apply], unsent.
func (b Batch[T]) Apply(object *T) Write {
	text, at, err := b.api.encode(object)
	return Write{b.api.operation(host.Apply, at, text), err}
}

// MergePatch is [API.MergePatch], unsent.
func (b Batch[T]) MergePatch(name string, patch any) Write {
	return b.patch(host.MergePatch, name, patch)
}

// StrategicPatch is [API.StrategicPatch], unsent.
func (b Batch[T]) StrategicPatch(name string, patch any) Write {
	return b.patch(host.StrategicPatch, name, patch)
}

// JSONPatch is [API.JSONPatch], unsent.
func (b Batch[T]) JSONPatch(name string, patch any) Write {
	return b.patch(host.JSONPatch, name, patch)
}

func (b Batch[T]) patch(change host.Change, name string, patch any) Write {
	switch text := patch.(type) {
	case string:
		patch = json.RawMessage(text)
	case []byte:
		patch = json.RawMessage(text)
	}
	text, err := document.Encode(patch)
	if err != nil {
		err = &callError{"cannot write the patch: " + err.Error(), ErrInvalid}
	}
	return Write{b.api.operation(change, address{Name: name}, text), err}
}

// Delete is [API.Delete], unsent.
func (b Batch[T]) Delete(object *T, options ...DeleteOption) Write {
	_, at, err := b.api.encode(object)
	operation := b.api.operation(host.Delete, at, "")
	operation.Deletion.UID = at.UID
	for _, option := range options {
		switch option {
		case IfUnchanged:
			operation.Deletion.ResourceVersion = at.ResourceVersion
		case Foreground:
			operation.Deletion.Propagation = host.Foreground
		case Orphan:
			operation.Deletion.Propagation = host.Orphan
		}
	}
	return Write{operation, err}
}

// Submit sends writes of any kinds concurrently, and answers in their order. One that fails does not stop the others,
// and nothing is undone.
func Submit(writes ...Write) []Result { return submit(host.Submit, writes) }

func submit(send func([]host.Operation) []host.Written, writes []Write) []Result {
	results := make([]Result, len(writes))
	var operations []host.Operation
	var places []int
	for i, write := range writes {
		if results[i].Err = write.err; write.err == nil {
			operations, places = append(operations, write.operation), append(places, i)
		}
	}
	if len(operations) == 0 {
		return results
	}
	for i, answer := range send(operations) {
		result := Result{Changed: answer.Changed, Err: fromHost(answer.Err)}
		if answer.Object != "" {
			result.Object = json.RawMessage(answer.Object)
		}
		if operations[i].Change == host.Delete && errors.Is(result.Err, ErrNotFound) {
			result.Err = nil
		}
		results[places[i]] = result
	}
	return results
}

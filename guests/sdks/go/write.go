package sdk

import (
	"fmt"
	"strings"

	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
)

// Create creates the object, and returns it as it was stored. One that exists already is an [ErrConflict].
// Like every write, it is seen at once by later reads.
func (a API[T]) Create(object *T) (*T, error) { return a.send(a.Batch().Create(object)) }

// Replace replaces an object that this reconcile has read, unless it has changed since. One that equals the cached
// object is not sent. Fields that T does not know are kept, except in changed items of a list that has grown or shrunk.
func (a API[T]) Replace(object *T) (*T, error) { return a.send(a.Batch().Replace(object)) }

// ReplaceStatus is [API.Replace] for the status.
func (a API[T]) ReplaceStatus(object *T) (*T, error) { return a.Subresource("status").Replace(object) }

// Apply is a server-side apply that takes over the fields that others manage. It is always sent, and claims every
// field in the object's JSON, so T's should be omitempty.
func (a API[T]) Apply(object *T) (*T, error) { return a.send(a.Batch().Apply(object)) }

// MergePatch sends a JSON merge patch. With metadata.resourceVersion in it, it fails if the object has changed.
// Any patch is a value to encode, such as an [Object], or JSON in a string or a []byte.
func (a API[T]) MergePatch(name string, patch any) (*T, error) {
	return a.send(a.Batch().MergePatch(name, patch))
}

// StrategicPatch sends a strategic merge patch, which only built-in kinds take.
func (a API[T]) StrategicPatch(name string, patch any) (*T, error) {
	return a.send(a.Batch().StrategicPatch(name, patch))
}

// JSONPatch sends a JSON patch.
func (a API[T]) JSONPatch(name string, patch any) (*T, error) {
	return a.send(a.Batch().JSONPatch(name, patch))
}

// Delete deletes the object that was read, and never a later one of the same name. One with no uid is deleted by its
// name alone. Its dependents go in the background. That it has gone already is no error.
func (a API[T]) Delete(object *T, options ...DeleteOption) error {
	return Submit(a.Batch().Delete(object, options...))[0].Err
}

// DeleteOption changes how [API.Delete] deletes.
type DeleteOption int

const (
	// IfUnchanged makes it a conflict if the object has changed since it was read.
	IfUnchanged DeleteOption = iota + 1
	// Foreground keeps the object, terminating, until its dependents have gone.
	Foreground
	// Orphan leaves its dependents.
	Orphan
)

func (a API[T]) send(write Write) (*T, error) {
	result := Submit(write)[0]
	switch {
	case result.Err != nil:
		return nil, result.Err
	case a.dryRun:
		// It has the version of the stored object, but not its content, so it is no original.
		return a.decode(string(result.Object))
	}
	return a.load(string(result.Object))
}

// address is the part of an object's metadata that writes go by.
type address struct{ Namespace, Name, UID, ResourceVersion string }

// addressIn also takes the keys that fields with no tag get.
func addressIn(object string) (at address, err error) {
	for key, value := range document.Members(metadataIn(object)) {
		var field *string
		switch key {
		case "namespace", "Namespace":
			field = &at.Namespace
		case "name", "Name":
			field = &at.Name
		case "uid", "UID":
			field = &at.UID
		case "resourceVersion", "ResourceVersion":
			field = &at.ResourceVersion
		default:
			continue
		}
		if *field, err = document.String(value); err != nil {
			return at, fmt.Errorf("metadata.%s: %w", key, err)
		}
	}
	return at, nil
}

func (a API[T]) encode(object *T) (text string, at address, err error) {
	if object == nil {
		return "", at, &callError{fmt.Sprintf("the %s is nil", a.query.Kind.Kind), ErrInvalid}
	}
	at, isPlain := a.plainAddress(object)
	if text, err = document.Encode(object); err == nil && !isPlain {
		at, err = addressIn(text)
	}
	if err != nil {
		err = &callError{fmt.Sprintf("cannot write the %s: %v", a.query.Kind.Kind, err), ErrInvalid}
	}
	return text, at, err
}

func (a API[T]) operation(change host.Change, at address, body string) host.Operation {
	operation := host.Operation{
		Cluster:      a.query.Cluster,
		Kind:         a.query.Kind,
		Namespace:    at.Namespace,
		Name:         at.Name,
		Subresource:  a.subresource,
		FieldManager: a.fieldManager,
		Change:       change,
		Body:         body,
		Force:        !a.unforced,
		Fields:       a.query.Fields,
	}
	// The host refuses a whole object that disagrees with its operation. A deletion has only the object to go by.
	if a.query.Namespace != "" && (change != host.Delete || at.Namespace == "") {
		operation.Namespace = a.query.Namespace
	}
	var options []string
	if a.dryRun {
		options = append(options, `"dryRun":true`)
	} else if a.quiet {
		options = append(options, `"quiet":true`)
	}
	if a.strict {
		options = append(options, `"strict":true`)
	}
	if len(options) > 0 {
		operation.Options = "{" + strings.Join(options, ",") + "}"
	}
	return operation
}

package sdk

import (
	"cmp"
	"errors"
	"slices"

	"wasmfleet.dev/sdk/internal/document"
)

// AddFinalizer adds a finalizer unless the object has it, and updates the object's finalizers and resourceVersion so
// that later writes build on this one. It needs the verb patch.
//
// The patch carries the resourceVersion, so it can neither lose nor double another controller's finalizer. On a
// conflict, fail the reconcile: the next one starts from the new state.
func (a API[T]) AddFinalizer(object *T, name string) error {
	meta, err := a.wholeMeta(object)
	if err != nil || meta.HasFinalizer(name) {
		return err
	}
	return a.setFinalizers(object, meta, append(meta.Finalizers, name))
}

// RemoveFinalizer undoes [API.AddFinalizer], in the same way. That the object has gone is no error.
func (a API[T]) RemoveFinalizer(object *T, name string) error {
	meta, err := a.wholeMeta(object)
	if err != nil || !meta.HasFinalizer(name) {
		return err
	}
	others := slices.DeleteFunc(meta.Finalizers, func(finalizer string) bool { return finalizer == name })
	if err := a.setFinalizers(object, meta, others); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

// wholeMeta has the finalizers even if T has no field for them.
func (a API[T]) wholeMeta(object *T) (ObjectMeta, error) {
	text, _, err := a.whole(object)
	if err != nil {
		return ObjectMeta{}, err
	}
	meta, err := document.Decode[ObjectMeta](metadataIn(text))
	if err == nil && meta.ResourceVersion == "" {
		err = &callError{"finalizers can only be changed on an object that was read, with its resourceVersion", ErrInvalid}
	}
	return meta, err
}

func (a API[T]) setFinalizers(object *T, meta ObjectMeta, finalizers []string) error {
	patch := Object{"metadata": Object{"resourceVersion": meta.ResourceVersion, "finalizers": finalizers}}
	a = a.In(cmp.Or(meta.Namespace, a.query.Namespace)).Fields().Subresource("")
	stored, err := a.MergePatch(meta.Name, patch)
	if err != nil || stored == nil || a.dryRun {
		return err
	}
	return adopt(object, MetaOf(stored))
}

// adopt keeps the caller's other edits. Going through JSON is the one way to reach the metadata of any type.
func adopt[T any](object *T, stored ObjectMeta) error {
	members, err := document.Convert[Object](object)
	if err != nil {
		return err
	}
	if meta, ok := members["metadata"].(Object); ok {
		meta["resourceVersion"], meta["finalizers"] = stored.ResourceVersion, stored.Finalizers
		if len(stored.Finalizers) == 0 {
			delete(meta, "finalizers")
		}
	}
	updated, err := document.Convert[T](members)
	if err == nil {
		*object = updated
	}
	return err
}

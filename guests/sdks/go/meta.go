package sdk

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"wasmfleet.dev/sdk/internal/document"
)

// Object is an untyped object, or any part of one. Its numbers are read as json.Number, so none is rounded.
type Object = map[string]any

// ObjectMeta is the metadata for your own structs, tagged `json:"metadata"`. They need no apiVersion or kind.
type ObjectMeta struct {
	Name              string            `json:"name,omitempty"`
	GenerateName      string            `json:"generateName,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	Generation        int64             `json:"generation,omitempty"`
	CreationTimestamp time.Time         `json:"creationTimestamp,omitzero"`
	DeletionTimestamp time.Time         `json:"deletionTimestamp,omitzero"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	OwnerReferences   []OwnerReference  `json:"ownerReferences,omitempty"`
	Finalizers        []string          `json:"finalizers,omitempty"`
}

// OwnerReference has the garbage collector remove an object along with its owner.
type OwnerReference struct {
	APIVersion         string `json:"apiVersion"`
	Kind               string `json:"kind"`
	Name               string `json:"name"`
	UID                string `json:"uid"`
	Controller         bool   `json:"controller,omitempty"`
	BlockOwnerDeletion bool   `json:"blockOwnerDeletion,omitempty"`
}

func metadataIn(object string) string {
	for key, value := range document.Members(object) {
		if strings.EqualFold(key, "metadata") {
			return value
		}
	}
	return "{}"
}

// MetaOf returns a copy of the metadata of an object of any type. It panics for a value that is not an object.
func MetaOf(object any) ObjectMeta {
	return readHead(object, func(text string) (ObjectMeta, error) { return document.Decode[ObjectMeta](metadataIn(text)) })
}

func readHead[H any](object any, read func(text string) (H, error)) (head H) {
	text, err := document.Encode(object)
	if err == nil && text[0] != '{' && text != "null" {
		err = errors.New("its JSON is no object")
	}
	if err == nil {
		head, err = read(text)
	}
	if err != nil {
		panic(fmt.Errorf("a %T is not a Kubernetes object: %w", object, err))
	}
	return head
}

// IsDeleting reports whether the object is terminating.
func (m ObjectMeta) IsDeleting() bool { return !m.DeletionTimestamp.IsZero() }

// HasFinalizer reports whether the object holds that finalizer.
func (m ObjectMeta) HasFinalizer(name string) bool { return slices.Contains(m.Finalizers, name) }

// Controller returns the reference to the object's controller, or nil.
func (m ObjectMeta) Controller() *OwnerReference {
	for _, owner := range m.OwnerReferences {
		if owner.Controller {
			return &owner
		}
	}
	return nil
}

// IsControlledBy reports whether that very object is the controller, and not an earlier one of its name.
func (m ObjectMeta) IsControlledBy(owner ObjectMeta) bool {
	controller := m.Controller()
	return controller != nil && controller.UID == owner.UID
}

// OwnerRef returns a plain reference to owner.
func (a API[T]) OwnerRef(owner *T) OwnerReference {
	meta, isPlain := a.plainAddress(owner)
	if !isPlain {
		meta = readHead(owner, addressIn)
	}
	return OwnerReference{APIVersion: a.query.Kind.APIVersion, Kind: a.query.Kind.Kind, Name: meta.Name, UID: meta.UID}
}

// metaFieldOf finds a struct's ObjectMeta, which spares taking its JSON apart. It counts from 1, and 0 is none.
func metaFieldOf(t reflect.Type) int {
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		field := t.Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "metadata" && field.IsExported() && field.Type == reflect.TypeFor[ObjectMeta]() {
			return i + 1
		}
	}
	return 0
}

func (a API[T]) plainAddress(object *T) (at address, isPlain bool) {
	if object == nil || a.metaField == 0 {
		return at, false
	}
	meta := (*ObjectMeta)(reflect.ValueOf(object).Elem().Field(a.metaField - 1).Addr().UnsafePointer())
	return address{meta.Namespace, meta.Name, meta.UID, meta.ResourceVersion}, true
}

// ControllerRef returns a reference that makes owner the controller, and that a foreground deletion of it waits for.
func (a API[T]) ControllerRef(owner *T) OwnerReference {
	reference := a.OwnerRef(owner)
	reference.Controller, reference.BlockOwnerDeletion = true, true
	return reference
}

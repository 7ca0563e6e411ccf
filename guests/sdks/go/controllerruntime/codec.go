package controllerruntime

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
)

// form is how an object or a list is represented in Go.
type form int

const (
	typedForm form = iota
	unstructuredForm
	metadataForm
)

func formOf(obj runtime.Object) form {
	switch obj.(type) {
	case runtime.Unstructured:
		return unstructuredForm
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return metadataForm
	}
	return typedForm
}

// fields are the paths to ask the host for.
func (f form) fields() []string {
	if f == metadataForm {
		return []string{"/metadata"}
	}
	return nil
}

// identityOnly has the host return only an object's kind, name, namespace, uid and resourceVersion.
var identityOnly = []string{"/metadata/name"}

// decode replaces all of obj, so that a field which the text lacks does not keep its old value.
func decode(text string, obj runtime.Object) error {
	if unstructured, ok := obj.(runtime.Unstructured); ok {
		var content map[string]any
		if err := json.Unmarshal([]byte(text), &content); err != nil {
			return fmt.Errorf("cannot decode the object: %w", err)
		}
		unstructured.SetUnstructuredContent(content)
		return nil
	}
	target := reflect.ValueOf(obj).Elem()
	fresh := reflect.New(target.Type())
	if err := json.Unmarshal([]byte(text), fresh.Interface()); err != nil {
		return fmt.Errorf("cannot decode the %s: %w", target.Type().Name(), err)
	}
	target.Set(fresh.Elem())
	return nil
}

// encode writes obj as this kind, whatever its TypeMeta says.
func encode(obj runtime.Object, gvk schema.GroupVersionKind) (string, error) {
	typeMeta := obj.GetObjectKind()
	if given := typeMeta.GroupVersionKind(); given != gvk {
		typeMeta.SetGroupVersionKind(gvk)
		defer typeMeta.SetGroupVersionKind(given)
	}
	text, err := json.Marshal(obj)
	if err != nil {
		return "", invalid("cannot encode the %s: %v", gvk.Kind, err)
	}
	return string(text), nil
}

// head is what identifies an object.
type head struct {
	metav1.TypeMeta
	Metadata struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"metadata"`
}

func headOf(text string) (head, error) {
	var found head
	if err := json.Unmarshal([]byte(text), &found); err != nil {
		return head{}, fmt.Errorf("cannot decode the object's metadata: %w", err)
	}
	return found, nil
}

// warmCodecs has the JSON packages analyse the types that the module may use. That takes milliseconds for a type such
// as Deployment, and would otherwise be repeated in every reconcile.
func warmCodecs(scheme *runtime.Scheme, found manifests) {
	analyse := func(value any) {
		// Only the analysis matters, and it is done before any error.
		_, _ = json.Marshal(value)
		_ = json.Unmarshal([]byte("{}"), value)
	}
	analyse(&head{})
	for gvk, goType := range scheme.AllKnownTypes() {
		if slices.Contains(found.kinds, gvk.GroupKind()) {
			analyse(reflect.New(goType).Interface())
			continue
		}
		// A wrong guess costs only time.
		guess, _ := meta.UnsafeGuessKindToResource(gvk)
		for _, permission := range found.permissions {
			if slices.Contains(permission.APIGroups, gvk.Group) && slices.Contains(permission.Resources, guess.Resource) {
				analyse(reflect.New(goType).Interface())
			}
		}
	}
}

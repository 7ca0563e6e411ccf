package controllerruntime

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"wasmfleet.dev/sdk/internal/warm"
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
	if err := unmarshal(text, fresh.Interface()); err != nil {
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
	if err := unmarshal(text, &found); err != nil {
		return head{}, fmt.Errorf("cannot decode the object's metadata: %w", err)
	}
	return found, nil
}

// warmCodecs has the JSON packages analyse the types that the module may use. That takes milliseconds for a type such
// as Deployment, and would otherwise be repeated in every reconcile.
func warmCodecs(scheme *runtime.Scheme, found manifests) {
	analyse := func(value any) {
		// Only the analysis matters, and it is done before any error.
		warm.Type(reflect.TypeOf(value))
		_ = unmarshal("{}", value)
		assertInterfaces(value)
	}
	analyse(&head{})
	analyse(&operationOptions{})
	// CreateOrUpdate compares through reflection, which has to lay out a call for each of these.
	_ = equality.Semantic.DeepEqual([]any{metav1.Time{}, apiresource.Quantity{}}, []any{metav1.Time{}, apiresource.Quantity{}})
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

// assertInterfaces asks what a client asks of an object. The runtime remembers the answers.
func assertInterfaces(value any) {
	_, _ = value.(client.Object)
	_, _ = value.(client.ObjectList)
	_, _ = value.(metav1.Object)
	_, _ = value.(runtime.Object)
	_, _ = value.(runtime.Unstructured)
}

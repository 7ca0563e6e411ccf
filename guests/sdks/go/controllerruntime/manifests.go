package controllerruntime

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"wasmfleet.dev/sdk"
)

// manifests is what a Manager's files declare.
type manifests struct {
	crds []string
	// kinds are those that the CRDs define.
	kinds       []schema.GroupKind
	permissions []sdk.Permission
}

func readManifests(files fs.FS) (manifests, error) {
	var found manifests
	if files == nil {
		return found, nil
	}
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(name)) {
			return err
		}
		if err := found.addFile(files, name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
	return found, err
}

func (m *manifests) addFile(files fs.FS, name string) error {
	file, err := files.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	documents := yaml.NewYAMLOrJSONDecoder(file, 4096)
	for {
		var document runtime.RawExtension
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case len(document.Raw) == 0:
			continue
		}
		if err := m.add(document.Raw); err != nil {
			return err
		}
	}
}

func (m *manifests) add(text []byte) error {
	var document struct {
		metav1.PartialObjectMetadata
		Rules []rbacv1.PolicyRule `json:"rules"`
		Spec  struct {
			Group string `json:"group"`
			Names struct {
				Kind string `json:"kind"`
			} `json:"names"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(text, &document); err != nil {
		return err
	}
	var namespaces []string
	switch document.Kind {
	case "CustomResourceDefinition":
		m.crds = append(m.crds, string(text))
		m.kinds = append(m.kinds, schema.GroupKind{Group: document.Spec.Group, Kind: document.Spec.Names.Kind})
		return nil
	case "ClusterRole":
	case "Role":
		if document.Namespace == "" {
			return fmt.Errorf("the Role %s names no namespace", document.Name)
		}
		namespaces = []string{document.Namespace}
	default:
		return fmt.Errorf("the kind %q is no CustomResourceDefinition, ClusterRole or Role; embed only those", document.Kind)
	}
	for _, rule := range document.Rules {
		permissions, err := permissionsFor(rule, namespaces)
		if err != nil {
			return err
		}
		m.permissions = append(m.permissions, permissions...)
	}
	return nil
}

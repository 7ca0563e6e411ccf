// This guest copies every ConfigMap labelled example.wasmfleet.dev/copy to one named NAME-copy, and keeps it in sync.
package main

import (
	"errors"
	"fmt"

	"wasmfleet.dev/sdk"
)

// Config is the Module's spec.config.
type Config struct {
	Namespace string `json:"namespace"`
}

// ConfigMap has the fields that the guest needs. A replace preserves all other fields.
type ConfigMap struct {
	Metadata   sdk.ObjectMeta    `json:"metadata"`
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
}

var configMaps = sdk.NewAPI[ConfigMap]("v1", "ConfigMap")

func init() { sdk.Export(Config{Namespace: "default"}, module) }

// The host calls what init exports, and never main.
func main() {}

func module(config Config) (sdk.Module, error) {
	if config.Namespace == "" {
		return sdk.Module{}, errors.New("namespace: must not be empty")
	}
	return sdk.Module{
		Controllers: []sdk.AnyController{sdk.Controller[ConfigMap]{
			Name:      "copier",
			For:       configMaps.In(config.Namespace),
			Selector:  "example.wasmfleet.dev/copy",
			Reconcile: reconcile,
		}},
		Permissions: []sdk.Permission{{
			APIGroups:  []string{""},
			Resources:  []string{"configmaps"},
			Namespaces: []string{config.Namespace},
			Verbs:      []string{"get", "list", "create", "update"},
		}},
	}, nil
}

func reconcile(request sdk.Request[ConfigMap]) (sdk.Next, error) {
	api, source, name := configMaps.In(request.Namespace), request.Object, request.Name+"-copy"
	// The host tracks this read, so editing or deleting the copy triggers another reconcile.
	live, err := api.Get(name)
	switch {
	case err != nil:
		return sdk.Next{}, err
	case live == nil:
		_, err = api.Create(copyOf(source, sdk.ObjectMeta{Name: name}))
	case live.Metadata.IsControlledBy(source.Metadata):
		_, err = api.Replace(copyOf(source, live.Metadata))
	default:
		err = sdk.Terminal(fmt.Errorf("%s exists, and is not a copy", name))
	}
	return sdk.Next{}, err
}

func copyOf(source *ConfigMap, metadata sdk.ObjectMeta) *ConfigMap {
	metadata.OwnerReferences = []sdk.OwnerReference{configMaps.ControllerRef(source)}
	return &ConfigMap{Metadata: metadata, Data: source.Data, BinaryData: source.BinaryData}
}

// This guest runs the baseline's own Reconciler.
package main

import (
	"embed"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/controllerruntime"

	"wasmfleet.dev/baseline/reconcilers"
)

//go:embed role.yaml
var role embed.FS

var (
	scheme = runtime.NewScheme()
	mgr    = controllerruntime.NewManager(scheme, role)
)

func init() {
	utilruntime.Must(apps.AddToScheme(scheme))
	utilruntime.Must(core.AddToScheme(scheme))
	sdk.Export(struct{}{}, module)
}

func main() {}

func module(struct{}) (sdk.Module, error) {
	return mgr.Module(controllerruntime.Controller{
		Name:        "settings",
		For:         &apps.Deployment{},
		WakeOn:      []string{"/metadata/generation"},
		QuietWrites: true,
		Reconciler:  reconcilers.Settings(mgr.GetClient()),
	})
}

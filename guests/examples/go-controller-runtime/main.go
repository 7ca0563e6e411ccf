// This guest gives each Website a Deployment, a Service and a record in a DNS service.
package main

import (
	"embed"
	"errors"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/controllerruntime"

	webv1 "example.com/my-guest/api/v1"
	"example.com/my-guest/internal/controller"
	"example.com/my-guest/internal/dns"
)

// `wasmfleet build` runs this line, which writes the CRDs and the role from the types and their markers.
//go:generate go run wasmfleet.dev/sdk/controllerruntime/generate

//go:embed config/crd/bases config/rbac/role.yaml
var manifests embed.FS

var (
	scheme = runtime.NewScheme()
	mgr    = controllerruntime.NewManager(scheme, manifests)
)

// Config is the Module's spec.config. It takes the place of flags and environment variables.
type Config struct {
	// DNS is the URL of the DNS service.
	DNS string `json:"dns"`
}

func init() {
	utilruntime.Must(appsv1.AddToScheme(scheme))
	utilruntime.Must(corev1.AddToScheme(scheme))
	utilruntime.Must(webv1.AddToScheme(scheme))

	sdk.Export(Config{DNS: "https://dns.example.com/v1/"}, module)
}

// The host calls what init exports, and never main.
func main() {}

func module(config Config) (sdk.Module, error) {
	if !strings.HasSuffix(config.DNS, "/") {
		return sdk.Module{}, errors.New("dns: must be a URL that ends in a slash")
	}
	module, err := mgr.Module(controllerruntime.Controller{
		For: &webv1.Website{},
		Reconciler: &controller.WebsiteReconciler{
			Client:   mgr.GetClient(),
			Scheme:   mgr.GetScheme(),
			Recorder: mgr.GetEventRecorder("website-controller"),
			DNS:      dns.Client{URL: config.DNS},
		},
	})
	module.HTTP = []sdk.HTTPRule{{URLs: []string{config.DNS + "records/"}, Methods: []string{"PUT", "DELETE"}}}
	return module, err
}

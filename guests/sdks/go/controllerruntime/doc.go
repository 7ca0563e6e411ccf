// Package controllerruntime runs a controller-runtime Reconciler as a wasmfleet guest.
//
// A [Manager] takes the place of controller-runtime's. It hands out a client, an API reader, a RESTMapper, a field
// indexer and event recorders, which all work through the host:
//
//	//go:generate go run wasmfleet.dev/sdk/controllerruntime/generate
//	//go:embed config/crd/bases config/rbac/role.yaml
//	var manifests embed.FS
//
//	var mgr = controllerruntime.NewManager(scheme, manifests)
//
//	func init() { sdk.Export(struct{}{}, module) }
//
//	func module(struct{}) (sdk.Module, error) {
//		return mgr.Module(controllerruntime.Controller{
//			For:        &webv1.Website{},
//			Reconciler: &WebsiteReconciler{Client: mgr.GetClient(), Scheme: mgr.GetScheme()},
//		})
//	}
//
// There is no Owns and no Watches. A key is reconciled again when an object changes that its last reconcile read
// through the client, or wrote with an owner reference to the key's object.
//
// Every reconcile runs in a fresh instance. Variables keep nothing from one to the next, and a goroutine that is still
// running when Reconcile returns fails the reconcile.
//
// The package is a Go module of its own, so that other guests need none of its dependencies.
package controllerruntime

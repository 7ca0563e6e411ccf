package main

import (
	"context"
	"encoding/json"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"wasmfleet.dev/baseline/reconcilers"
)

// ring passes a ConfigMap's data on to the one of the same name in the next namespace.
func ring(manager ctrl.Manager) error {
	cached := manager.GetClient()
	passOn := func(ctx context.Context, counter *core.ConfigMap) (ctrl.Result, error) {
		patch, err := json.Marshal(map[string]any{"data": counter.Data})
		if err != nil {
			return ctrl.Result{}, err
		}
		next := &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Namespace: *to, Name: counter.Name}}
		return ctrl.Result{}, cached.Patch(ctx, next, client.RawPatch(types.MergePatchType, patch))
	}
	return ctrl.NewControllerManagedBy(manager).
		Named("ring").
		For(&core.ConfigMap{}).
		Complete(reconcile.AsReconciler(cached, reconcilers.ObjectFunc[*core.ConfigMap](passOn)))
}

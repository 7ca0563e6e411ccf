package main

import (
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"wasmfleet.dev/baseline/reconcilers"
)

func settings(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		Named("settings").
		For(&apps.Deployment{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&core.ConfigMap{}).
		Complete(reconcilers.Settings(manager.GetClient()))
}

package scenarios

import (
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// helpers are controller-runtime's own functions on top of a client.
func helpers(r *run) {
	owner := r.widget("owner", "", nil)
	for _, value := range []string{"1", "1", "2"} {
		owned := r.configMap("owned", nil)
		result, err := controllerutil.CreateOrUpdate(r.ctx, r.Client, owned, func() error {
			owned.Data = map[string]string{"value": value}
			return controllerutil.SetControllerReference(owner, owned, r.Scheme())
		})
		r.ok("CreateOrUpdate", err, result, owned)
		r.awaitCache(owned)
	}
	for _, wanted := range [][2]string{{"red", ""}, {"red", ""}, {"blue", ""}, {"blue", "One"}, {"red", "Two"}} {
		widget := &Widget{ObjectMeta: r.meta("helped")}
		result, err := controllerutil.CreateOrPatch(r.ctx, r.Client, widget, func() error {
			widget.Spec.Colour, widget.Status.Phase = wanted[0], wanted[1]
			return nil
		})
		r.ok("CreateOrPatch", err, result, widget)
		r.awaitCache(widget)
	}

	stale, attempts := owner.DeepCopy(), 0
	controllerutil.AddFinalizer(owner, "comparison.wasmfleet.dev/held")
	r.ok("add a finalizer", r.Update(r.ctx, owner))
	r.ok("delete a held object", r.Delete(r.ctx, owner))
	r.stored("while it is held", owner)
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if attempts++; attempts > 1 {
			if err := r.live.Get(r.ctx, r.key("owner"), stale); err != nil {
				return err
			}
		}
		controllerutil.RemoveFinalizer(stale, "comparison.wasmfleet.dev/held")
		return r.Update(r.ctx, stale)
	})
	r.ok("remove the finalizer with retries", err, attempts)
	r.stored("once it is released", owner)

	namespaced := client.NewNamespacedClient(r.Client, r.namespace)
	bare := &Widget{}
	bare.Name = "bare"
	r.ok("create through a namespaced client", namespaced.Create(r.ctx, bare), bare)
	r.ok("delete through a dry-run client", client.NewDryRunClient(r.Client).Delete(r.ctx, bare))
	r.stored("after the dry-run client", bare)
}

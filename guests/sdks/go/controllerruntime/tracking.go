package controllerruntime

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/internal/host"
)

type untrackedKey struct{}

// Untracked returns a context in which the client's calls trigger no further reconcile. Use it for objects that change
// often and that the controller did not watch.
func Untracked(ctx context.Context) context.Context {
	return context.WithValue(ctx, untrackedKey{}, true)
}

func isUntracked(ctx context.Context) bool { return ctx.Value(untrackedKey{}) != nil }

func (c *cluster) isPrimary(id objectID) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return id == c.primary
}

func (c *cluster) hasQuietWrites() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.isQuiet
}

// noteTracked reports whether this is the first tracked read of the object.
func (c *cluster) noteTracked(id objectID) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	isFirst := !c.tracked[id]
	c.tracked[id] = true
	return isFirst
}

// trackOwned does the work of Owns for an object that is written and never read, as with server-side apply.
func (c *cluster) trackOwned(ctx context.Context, w *write, owners []metav1.OwnerReference) {
	if isUntracked(ctx) || w.options.DryRun || !w.isOfWholeObject() || !slices.ContainsFunc(owners, c.isPrimaryOwner) {
		return
	}
	if !c.mayWatch(w.resource, w.target()) || !c.noteTracked(w.target()) {
		return
	}
	_, err := c.host.get(host.Query{Kind: w.Kind, Namespace: w.Namespace}, w.Name)
	// The write has been made, so this must not fail it. The host enqueues the key when a cache has filled.
	if err != nil && !errors.Is(fromHost(err, w.resource.gvk), sdk.ErrNotSynced) {
		slog.Warn("Changes of an owned object will trigger no reconcile", "kind", w.Kind.Kind, "name", w.Name, "err", err)
	}
}

func (c *cluster) isPrimaryOwner(owner metav1.OwnerReference) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	return kind == c.primary.GroupKind && owner.Name == c.primary.Name
}

// mayWatch reports whether the markers would have allowed Owns for this object.
func (c *cluster) mayWatch(resource resource, id objectID) bool {
	has := func(list []string, wanted string) bool {
		return slices.Contains(list, wanted) || slices.Contains(list, "*")
	}
	within := func(list []string, wanted string) bool { return len(list) == 0 || slices.Contains(list, wanted) }
	return slices.ContainsFunc(c.permissions, func(p sdk.Permission) bool {
		return has(p.APIGroups, id.Group) && has(p.Resources, resource.Plural) &&
			has(p.Verbs, "get") && has(p.Verbs, "watch") &&
			within(p.Namespaces, id.Namespace) && within(p.ResourceNames, id.Name)
	})
}

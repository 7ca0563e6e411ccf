package controllerruntime

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"wasmfleet.dev/sdk/internal/host"
)

func (c *hostClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	w, err := c.cluster.newDeletion(obj, (&client.DeleteOptions{}).ApplyOptions(opts))
	if err != nil {
		return err
	}
	_, err = c.cluster.send(ctx, w)
	return err
}

// DeleteAllOf lists from the API server and deletes each object, so that policies and previews see every deletion.
func (c *hostClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	options := (&client.DeleteAllOfOptions{}).ApplyOptions(opts)
	resource, err := c.cluster.resourceOf(obj)
	if err != nil {
		return err
	}
	// A list would take this to mean all namespaces.
	if resource.Namespaced && options.Namespace == "" {
		refusal := apierrors.NewMethodNotSupported(resource.groupResource(), "deletecollection")
		refusal.ErrStatus.Message = "DeleteAllOf needs client.InNamespace for " + resource.Plural
		return refusal
	}
	live := reader{cluster: c.cluster, isLive: true}
	items, _, err := live.page(ctx, resource, metadataForm, &options.ListOptions)
	if err != nil || len(items) == 0 {
		return err
	}

	operations := make([]host.Operation, len(items))
	for i, item := range items {
		listed := item.(client.Object)
		w, err := c.cluster.newDeletion(listed, &options.DeleteOptions)
		if err != nil {
			return err
		}
		// A newer object of the same name may not match the selectors.
		if w.Deletion.UID == "" {
			w.Deletion.UID = string(listed.GetUID())
		}
		operations[i] = w.operation()
	}
	for _, written := range c.cluster.host.submit(operations) {
		err := fromHost(written.Err, resource.gvk)
		hasGone := apierrors.IsNotFound(err) || apierrors.IsConflict(err) && options.Preconditions == nil
		if err != nil && !hasGone {
			return err
		}
	}
	return nil
}

var propagations = map[metav1.DeletionPropagation]host.Propagation{
	metav1.DeletePropagationBackground: host.Background,
	metav1.DeletePropagationForeground: host.Foreground,
	metav1.DeletePropagationOrphan:     host.Orphan,
}

func (c *cluster) newDeletion(obj client.Object, given *client.DeleteOptions) (*write, error) {
	options := given.AsDeleteOptions()
	w, err := c.newWrite(obj, "", host.Delete)
	if err != nil {
		return nil, err
	}
	if err := w.setOptions(options.DryRun, "", ""); err != nil {
		return nil, err
	}
	//lint:ignore SA1019 Ignoring it would delete what the caller meant to keep.
	if options.OrphanDependents != nil {
		return nil, invalid("the host does not take orphanDependents; use client.PropagationPolicy")
	}
	w.Fields = identityOnly
	w.options.GracePeriodSeconds = options.GracePeriodSeconds
	if policy := options.PropagationPolicy; policy == nil {
		w.options.DefaultPropagation = true
	} else if propagation, isKnown := propagations[*policy]; isKnown {
		w.Deletion.Propagation = propagation
	} else {
		return nil, invalid("propagationPolicy must be Background, Foreground or Orphan, and not %q", *policy)
	}
	if options.Preconditions == nil {
		return w, nil
	}
	// To the host, an empty precondition is none, and to the API server it is one that no object meets.
	if uid := options.Preconditions.UID; uid != nil {
		if w.Deletion.UID = string(*uid); *uid == "" {
			return nil, invalid("the precondition's uid is empty")
		}
	}
	if version := options.Preconditions.ResourceVersion; version != nil {
		if w.Deletion.ResourceVersion = *version; *version == "" {
			return nil, invalid("the precondition's resourceVersion is empty")
		}
	}
	return w, nil
}

package main

import (
	"context"
	"path"
	"slices"
	"strings"

	apps "k8s.io/api/apps/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// pinnedImages denies Deployments whose images have no version or digest, as the Rust policy template does.
func pinnedImages(manager ctrl.Manager) error {
	decoder := admission.NewDecoder(manager.GetScheme())
	judge := func(_ context.Context, request admission.Request) admission.Response {
		var deployment apps.Deployment
		if err := decoder.Decode(request, &deployment); err != nil {
			return admission.Errored(400, err)
		}
		pod := deployment.Spec.Template.Spec
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			if !isPinned(container.Image) {
				return admission.Denied(container.Image + " needs a version or a digest")
			}
		}
		return admission.Allowed("")
	}
	manager.GetWebhookServer().Register("/pinned-images", &admission.Webhook{Handler: admission.HandlerFunc(judge)})
	return nil
}

func isPinned(image string) bool {
	name := path.Base(image)
	_, tag, isTagged := strings.Cut(name, ":")
	return strings.Contains(name, "@") || isTagged && tag != "latest"
}

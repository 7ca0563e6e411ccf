package controllerruntime

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"wasmfleet.dev/sdk"
)

// hostVerbs are the verbs that a module needs for what each of RBAC's allowed it to do.
var hostVerbs = map[string][]string{
	"*":   {"*"},
	"get": {"get"},
	// controller-runtime's cache answers a Get from a list.
	"list":             {"get", "list"},
	"watch":            {"watch"},
	"create":           {"create"},
	"update":           {"update"},
	"patch":            {"patch"},
	"delete":           {"delete"},
	"deletecollection": {"list", "delete"},
	"bind":             {"bind"},
	"escalate":         {"escalate"},
}

// permissionsFor returns what a module has to ask for in place of an RBAC rule.
func permissionsFor(rule rbacv1.PolicyRule, namespaces []string) ([]sdk.Permission, error) {
	var verbs []string
	for _, verb := range rule.Verbs {
		needed, isKnown := hostVerbs[verb]
		if !isKnown {
			return nil, fmt.Errorf("a Module cannot be granted the verb %q on %s; correct its +kubebuilder:rbac marker, "+
				"or remove the verb and grant it to the host's ServiceAccount",
				verb, strings.Join(slices.Concat(rule.Resources, rule.NonResourceURLs), ", "))
		}
		verbs = append(verbs, needed...)
	}
	slices.Sort(verbs)
	permissions := []sdk.Permission{{
		Namespaces:      namespaces,
		APIGroups:       rule.APIGroups,
		Resources:       rule.Resources,
		ResourceNames:   rule.ResourceNames,
		NonResourceURLs: rule.NonResourceURLs,
		Verbs:           slices.Compact(verbs),
	}}
	// Both recorders post core Events.
	if slices.Contains(rule.APIGroups, "events.k8s.io") && !slices.Contains(rule.APIGroups, "") &&
		(slices.Contains(verbs, "create") || slices.Contains(verbs, "*")) {
		permissions = append(permissions, sdk.Permission{
			Namespaces: namespaces,
			APIGroups:  []string{""},
			Resources:  []string{"events"},
			Verbs:      []string{"create"},
		})
	}
	return permissions, nil
}

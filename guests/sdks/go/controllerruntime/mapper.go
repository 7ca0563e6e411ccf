package controllerruntime

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/restmapper"

	"wasmfleet.dev/sdk/internal/host"
)

// restMapper is a meta.RESTMapper over the host's discovery.
type restMapper struct{ cluster *cluster }

func (m restMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if len(versions) != 1 || versions[0] == "" {
		return lookUp(m, inGroup(kind.Group), func(mapper meta.RESTMapper) (*meta.RESTMapping, error) {
			return mapper.RESTMapping(kind, versions...)
		})
	}
	resource, err := m.cluster.resolve(kind.WithVersion(versions[0]))
	if err != nil {
		return nil, err
	}
	mapping := &meta.RESTMapping{
		Resource:         resource.groupResource().WithVersion(versions[0]),
		GroupVersionKind: resource.gvk,
		Scope:            meta.RESTScopeRoot,
	}
	if resource.Namespaced {
		mapping.Scope = meta.RESTScopeNamespace
	}
	return mapping, nil
}

func (m restMapper) RESTMappings(kind schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	return lookUp(m, inGroup(kind.Group), func(mapper meta.RESTMapper) ([]*meta.RESTMapping, error) {
		return mapper.RESTMappings(kind, versions...)
	})
}

func (m restMapper) KindFor(partial schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return lookUpResource(m, partial, meta.RESTMapper.KindFor)
}

func (m restMapper) KindsFor(partial schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	return lookUpResource(m, partial, meta.RESTMapper.KindsFor)
}

func (m restMapper) ResourceFor(partial schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return lookUpResource(m, partial, meta.RESTMapper.ResourceFor)
}

func (m restMapper) ResourcesFor(partial schema.GroupVersionResource) ([]schema.GroupVersionResource, error) {
	return lookUpResource(m, partial, meta.RESTMapper.ResourcesFor)
}

func (m restMapper) ResourceSingularizer(plural string) (string, error) {
	return lookUp(m, withPrefix(""), func(mapper meta.RESTMapper) (string, error) {
		return mapper.ResourceSingularizer(plural)
	})
}

func inGroup(wanted string) func(string) bool {
	return func(group string) bool { return group == wanted }
}

func withPrefix(prefix string) func(string) bool {
	return func(group string) bool { return strings.HasPrefix(group, prefix) }
}

// lookUpResource is for a resource whose group may be left out or cut short.
func lookUpResource[T any](m restMapper, partial schema.GroupVersionResource, ask func(meta.RESTMapper, schema.GroupVersionResource) (T, error)) (T, error) {
	return lookUp(m, withPrefix(partial.Group), func(mapper meta.RESTMapper) (T, error) { return ask(mapper, partial) })
}

// lookUp asks a mapper of the groups that may hold the answer. Finding nothing is no answer if one of them has failed.
func lookUp[T any](m restMapper, isRelevant func(group string) bool, ask func(meta.RESTMapper) (T, error)) (T, error) {
	var none T
	discovery, err := m.cluster.host.discover(host.Cluster{})
	if err != nil {
		return none, fromHost(err, schema.GroupVersionKind{})
	}
	answer, err := ask(restmapper.NewDiscoveryRESTMapper(groupsOf(discovery.Resources, isRelevant)))
	if failed := slices.IndexFunc(discovery.FailedGroups, isRelevant); failed >= 0 && meta.IsNoMatchError(err) {
		message := "the API group " + discovery.FailedGroups[failed] + " does not answer, so its kinds are unknown"
		return none, fromHost(&host.Error{Case: host.NotSynced, Message: message}, schema.GroupVersionKind{})
	}
	return answer, err
}

// groupsOf arranges resources as discovery does: the core group first, and each group's best version first.
func groupsOf(resources []host.Resource, isRelevant func(group string) bool) []*restmapper.APIGroupResources {
	var groups []*restmapper.APIGroupResources
	byName := map[string]*restmapper.APIGroupResources{}
	for _, resource := range resources {
		gvk := schema.FromAPIVersionAndKind(resource.Kind.APIVersion, resource.Kind.Kind)
		if !isRelevant(gvk.Group) {
			continue
		}
		group := byName[gvk.Group]
		if group == nil {
			group = &restmapper.APIGroupResources{VersionedResources: map[string][]metav1.APIResource{}}
			group.Group.Name = gvk.Group
			byName[gvk.Group], groups = group, append(groups, group)
		}
		if group.VersionedResources[gvk.Version] == nil {
			served := metav1.GroupVersionForDiscovery{GroupVersion: resource.Kind.APIVersion, Version: gvk.Version}
			group.Group.Versions = append(group.Group.Versions, served)
		}
		group.VersionedResources[gvk.Version] = append(group.VersionedResources[gvk.Version],
			metav1.APIResource{Name: resource.Plural, Kind: gvk.Kind, Namespaced: resource.Namespaced})
	}
	for _, group := range groups {
		slices.SortFunc(group.Group.Versions, func(a, b metav1.GroupVersionForDiscovery) int {
			return version.CompareKubeAwareVersionStrings(b.Version, a.Version)
		})
		group.Group.PreferredVersion = group.Group.Versions[0]
	}
	slices.SortFunc(groups, func(a, b *restmapper.APIGroupResources) int { return cmp.Compare(a.Group.Name, b.Group.Name) })
	return groups
}

// This guest denies a Deployment with an image that has neither a version nor a digest.
package main

import (
	"slices"
	"strings"

	"wasmfleet.dev/sdk"
)

// Config is the Module's spec.config.
type Config struct {
	// Exempt has the prefixes of images that need no version.
	Exempt []string `json:"exempt"`
}

// Deployment has the fields that the policy needs.
type Deployment struct {
	Spec struct {
		Template struct {
			Spec struct {
				InitContainers []Container `json:"initContainers"`
				Containers     []Container `json:"containers"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// Container is one container of a Pod.
type Container struct {
	Image string `json:"image"`
}

func init() { sdk.Export(Config{}, module) }

// The host calls what init exports, and never main.
func main() {}

func module(config Config) (sdk.Module, error) {
	deployments := sdk.Rule{
		APIGroups: []string{"apps"},
		Resources: []string{"deployments"},
		Verbs:     []string{"create", "update"},
	}
	return sdk.Module{
		Policies: []sdk.AnyPolicy{sdk.Policy[Deployment, sdk.Admission]{
			Name:   "pinned-images",
			Review: config.review,
			Attachments: []sdk.Attachment{{
				Point: sdk.PointAdmission,
				Match: sdk.Match{Namespaces: []string{"default"}, Rules: []sdk.Rule{deployments}},
			}},
		}},
	}, nil
}

func (c Config) review(review sdk.Review[Deployment, sdk.Admission]) (sdk.Verdict, error) {
	pod := review.Object.Spec.Template.Spec
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		if !c.allows(container.Image) {
			return sdk.Deny(container.Image + " needs a version or a digest"), nil
		}
	}
	return sdk.Allow(), nil
}

func (c Config) allows(image string) bool {
	isExempt := slices.ContainsFunc(c.Exempt, func(prefix string) bool { return strings.HasPrefix(image, prefix) })
	// A colon before the last slash is a registry's port.
	_, tag, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	return isExempt || strings.Contains(image, "@") || tag != "" && tag != "latest"
}

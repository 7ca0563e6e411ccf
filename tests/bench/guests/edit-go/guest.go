// This guest adds a replica to a Deployment.
package main

import "wasmfleet.dev/sdk"

// Deployment has the fields that the guest needs. A replace keeps the others.
type Deployment struct {
	Metadata sdk.ObjectMeta `json:"metadata"`
	Spec     struct {
		Replicas int `json:"replicas"`
	} `json:"spec"`
}

var deployments = sdk.NewAPI[Deployment]("apps/v1", "Deployment")

func init() { sdk.Export(struct{}{}, module) }

func main() {}

func module(struct{}) (sdk.Module, error) {
	edit := sdk.Controller[Deployment]{Name: "edit", For: deployments, Reconcile: reconcile}
	return sdk.Module{Controllers: []sdk.AnyController{edit}}, nil
}

func reconcile(request sdk.Request[Deployment]) (sdk.Next, error) {
	request.Object.Spec.Replicas++
	_, err := deployments.In(request.Namespace).Replace(request.Object)
	return sdk.Next{}, err
}

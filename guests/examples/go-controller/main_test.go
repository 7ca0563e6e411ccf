package main

import (
	"testing"

	"wasmfleet.dev/sdk"
)

func TestACopyHasTheDataAndBelongsToItsSourceAlone(t *testing.T) {
	source := &ConfigMap{Metadata: sdk.ObjectMeta{UID: "1"}, Data: map[string]string{"sky": "blue"}}
	copied := copyOf(source, sdk.ObjectMeta{})
	if copied.Data["sky"] != "blue" {
		t.Errorf("the data is %v", copied.Data)
	}
	if !copied.Metadata.IsControlledBy(source.Metadata) || copied.Metadata.IsControlledBy(sdk.ObjectMeta{UID: "2"}) {
		t.Errorf("the owners are %v", copied.Metadata.OwnerReferences)
	}
}

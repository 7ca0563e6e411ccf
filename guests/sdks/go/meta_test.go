package sdk

import (
	"strings"
	"testing"
	"time"
)

func TestTheTransitionTimeMovesOnlyWithTheStatus(t *testing.T) {
	var conditions []Condition
	set := func(second int64, status ConditionStatus, reason string) bool {
		at := time.Unix(second, 5)
		return SetCondition(&conditions, Condition{Type: "Ready", Status: status, Reason: reason, LastTransitionTime: at})
	}
	equal(t, set(1, ConditionFalse, "A"), true)
	equal(t, set(2, ConditionFalse, "B"), false)
	equal(t, mustEncode(conditions),
		`[{"type":"Ready","status":"False","lastTransitionTime":"1970-01-01T00:00:01Z","reason":"B","message":""}]`)
	equal(t, set(3, ConditionTrue, "C"), true)
	equal(t, FindCondition(conditions, "Ready").LastTransitionTime.Unix(), 3)
}

func TestALongMessageIsCutBetweenCharacters(t *testing.T) {
	var conditions []Condition
	SetCondition(&conditions, Condition{Message: strings.Repeat("€", maxMessageBytes)})
	equal(t, len(conditions[0].Message), maxMessageBytes/3*3)
}

func TestOwnersAndEventsTakeUntypedObjects(t *testing.T) {
	api, owner := NewAPI[Object]("v1", "Node"), &Object{"metadata": Object{"name": "a", "uid": "u"}}
	equal(t, api.reference(owner), `{"apiVersion":"v1","kind":"Node","name":"a","uid":"u"}`)

	child := ObjectMeta{OwnerReferences: []OwnerReference{api.OwnerRef(owner)}}
	equal(t, child.IsControlledBy(MetaOf(owner)), false)
	child.OwnerReferences = append(child.OwnerReferences, api.ControllerRef(owner))
	equal(t, child.IsControlledBy(MetaOf(owner)), true)
	equal(t, *child.Controller(), OwnerReference{"v1", "Node", "a", "u", true, true})
}

package sdk

import (
	"strings"
	"time"
)

// Condition is a standard condition.
type Condition struct {
	Type               string          `json:"type"`
	Status             ConditionStatus `json:"status"`
	ObservedGeneration int64           `json:"observedGeneration,omitempty"`
	LastTransitionTime time.Time       `json:"lastTransitionTime,omitzero"`
	Reason             string          `json:"reason"`
	Message            string          `json:"message"`
}

// ConditionStatus says whether a [Condition] holds.
type ConditionStatus string

// The names are Kubernetes' own.
const (
	ConditionTrue    ConditionStatus = "True"
	ConditionFalse   ConditionStatus = "False"
	ConditionUnknown ConditionStatus = "Unknown"
)

// The most that the API server takes.
const maxMessageBytes = 32768

// SetCondition adds or updates a condition, and reports whether it is new or its status changed. Only then does its
// LastTransitionTime move: to the one given, or else to now.
func SetCondition(conditions *[]Condition, condition Condition) bool {
	if len(condition.Message) > maxMessageBytes {
		condition.Message = strings.ToValidUTF8(condition.Message[:maxMessageBytes], "")
	}
	if condition.LastTransitionTime.IsZero() {
		condition.LastTransitionTime = time.Now()
	}
	condition.LastTransitionTime = condition.LastTransitionTime.UTC().Truncate(time.Second)
	old := FindCondition(*conditions, condition.Type)
	if old == nil {
		*conditions = append(*conditions, condition)
		return true
	}
	changed := old.Status != condition.Status
	if !changed && !old.LastTransitionTime.IsZero() {
		condition.LastTransitionTime = old.LastTransitionTime
	}
	*old = condition
	return changed
}

// FindCondition returns the condition of that type, or nil.
func FindCondition(conditions []Condition, conditionType string) *Condition {
	for i := range conditions {
		if conditions[i].Type == conditionType {
			return &conditions[i]
		}
	}
	return nil
}

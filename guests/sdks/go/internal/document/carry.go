package document

import (
	"maps"
	"reflect"
	"slices"
)

// Change returns original with the difference between its reading as a T and edited. What T does not know stays.
func Change[T any](original string, edited any) (string, error) {
	return edit[T](original, edited, false)
}

// Replace is Change, and also adds the zero values that edited has and original lacks: a status may have to say `false`.
func Replace[T any](original string, edited any) (string, error) {
	return edit[T](original, edited, true)
}

func edit[T any](original string, edited any, withZeros bool) (string, error) {
	whole, err := Decode[any](original)
	if err != nil {
		return "", err
	}
	known, err := Decode[T](original)
	if err != nil {
		return "", err
	}
	before, err := Convert[any](&known)
	if err != nil {
		return "", err
	}
	after, err := Convert[any](edited)
	if err != nil {
		return "", err
	}
	return Encode(carry(whole, before, after, withZeros))
}

// carry makes the change from before to after in whole, of which before is all that a type knows.
func carry(whole, before, after any, withZeros bool) any {
	switch after := after.(type) {
	case map[string]any:
		members, isObject := whole.(map[string]any)
		// A struct that is omitted when zero is nil before, however much else whole has in it.
		if known, isKnown := before.(map[string]any); isObject && (isKnown || before == nil) {
			return carryMembers(members, known, after, withZeros)
		}
	case []any:
		items, isArray := whole.([]any)
		if known, isKnown := before.([]any); isArray && isKnown && len(items) == len(known) {
			return carryItems(items, known, after, withZeros)
		}
	}
	if reflect.DeepEqual(before, after) {
		return whole
	}
	return after
}

func carryMembers(whole, before, after map[string]any, withZeros bool) map[string]any {
	members := maps.Clone(whole)
	for key := range before {
		if _, stays := after[key]; !stays {
			delete(members, key)
		}
	}
	for key, value := range after {
		old, wasKnown := before[key]
		if _, wasThere := whole[key]; wasThere && (wasKnown || value != nil) {
			members[key] = carry(whole[key], old, value, withZeros)
		} else if !wasKnown || !reflect.DeepEqual(old, value) || withZeros && !isHollow(value) {
			members[key] = value
		}
	}
	return members
}

// An item is matched by its value, or by its place if the list has kept its length.
func carryItems(whole, before, after []any, withZeros bool) []any {
	items := slices.Clone(after)
	isAligned := len(after) == len(before)
	for i, item := range after {
		source := i
		if !isAligned || !reflect.DeepEqual(before[i], item) {
			source = slices.IndexFunc(before, func(old any) bool { return reflect.DeepEqual(old, item) })
		}
		if source < 0 && isAligned {
			source = i
		}
		if source >= 0 {
			items[i] = carry(whole[source], before[source], item, withZeros)
		}
	}
	return items
}

// isHollow is true of what Go writes for a struct or a slice that was never filled in.
func isHollow(value any) bool {
	members, isObject := value.(map[string]any)
	for _, member := range members {
		if !isHollow(member) {
			return false
		}
	}
	return isObject || value == nil
}

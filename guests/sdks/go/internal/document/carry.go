package document

import (
	"maps"
	"slices"
	"strings"
)

const null = "null"

// Change returns original with the difference between its reading as a T and edited. What T does not know stays.
func Change[T any](original string, edited any) (string, error) {
	after, err := Encode(edited)
	if err != nil {
		return "", err
	}
	changed, _, err := edit[T](original, after, false)
	return changed, err
}

// Replace is Change for an edited value that is encoded already. It also adds the zero values that edited has and
// original lacks: a status may have to say `false`. It returns its reading of original too, which nothing else holds.
func Replace[T any](original, edited string) (string, *T, error) {
	return edit[T](original, edited, true)
}

func edit[T any](original, after string, withZeros bool) (string, *T, error) {
	known, err := Decode[T](original)
	if err != nil {
		return "", nil, err
	}
	before, err := Encode(&known)
	if err != nil {
		return "", nil, err
	}
	original = strings.TrimSpace(original)
	if before == after && hasKeysOf(original, after) {
		return original, &known, nil
	}
	return carry(original, before, after, withZeros), &known, nil
}

// hasKeysOf is a quick test that whole has each key of part, at any depth. It gives up on an object with many keys.
func hasKeysOf(whole, part string) bool {
	switch {
	case whole == part || part[0] != '{' && part[0] != '[':
		return true
	case part[0] == '[':
		return whole[0] == '[' && slices.EqualFunc(items(whole), items(part), hasKeysOf)
	}
	var keys, values [16]string
	count := 0
	for key, value := range Members(whole) {
		if count == len(keys) {
			return false
		}
		keys[count], values[count] = key, value
		count++
	}
	for key, value := range Members(part) {
		if at := slices.Index(keys[:count], key); at < 0 || !hasKeysOf(values[at], value) {
			return false
		}
	}
	return true
}

// carry makes the change from before to after in whole, of which before is all that a type knows. One encoder has
// written those two, so equal values have equal texts.
func carry(whole, before, after string, withZeros bool) string {
	switch {
	case whole == after:
		return whole
	// A struct that is omitted when zero is null before, however much else whole has in it.
	case after[0] == '{' && whole[0] == '{' && (before[0] == '{' || before == null):
		return carryMembers(whole, before, after, withZeros)
	case after[0] == '[' && whole[0] == '[' && before[0] == '[':
		if all, known := items(whole), items(before); len(all) == len(known) {
			return "[" + strings.Join(carryItems(all, known, items(after), withZeros), ",") + "]"
		}
	}
	if before == after {
		return whole
	}
	return after
}

func carryMembers(whole, before, after string, withZeros bool) string {
	members, known := maps.Collect(Members(whole)), maps.Collect(Members(before))
	isChanged := false
	for key, value := range Members(after) {
		there, wasThere := members[key]
		old, wasKnown := known[key]
		delete(known, key)
		if !wasKnown {
			old = null
		}
		if wasThere && (wasKnown || value != null) {
			value = carry(there, old, value, withZeros)
		} else if wasKnown && old == value && (!withZeros || isHollow(value)) {
			continue
		}
		if value != there {
			members[key], isChanged = value, true
		}
	}
	for removed := range known {
		delete(members, removed)
		isChanged = true
	}
	if !isChanged {
		return whole
	}
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(members)) {
		// A string can always be encoded.
		quoted, _ := Encode(key)
		texts = append(texts, quoted+":"+members[key])
	}
	return "{" + strings.Join(texts, ",") + "}"
}

// An item is matched by its value, or by its place if the list has kept its length.
func carryItems(whole, before, after []string, withZeros bool) []string {
	isAligned := len(after) == len(before)
	for i, item := range after {
		source := i
		if !isAligned || before[i] != item {
			source = slices.Index(before, item)
		}
		if source < 0 && isAligned {
			source = i
		}
		if source >= 0 {
			after[i] = carry(whole[source], before[source], item, withZeros)
		}
	}
	return after
}

// isHollow is true of what Go writes for a struct or a slice that was never filled in.
func isHollow(value string) bool {
	for _, member := range Members(value) {
		if !isHollow(member) {
			return false
		}
	}
	return value[0] == '{' || value == null
}

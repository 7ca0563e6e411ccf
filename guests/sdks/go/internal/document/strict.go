package document

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Strict reads text over the values in target, and names the key that is unknown or has the wrong type.
// DisallowUnknownFields would not do: it ignores case, and does not say where a key is.
func Strict[T any](text string, target *T) error {
	if text == "{}" && reflect.TypeFor[T]().Kind() == reflect.Struct {
		if _, readsJSON := any(target).(json.Unmarshaler); !readsJSON {
			return nil
		}
	}
	if err := check(json.RawMessage(text), reflect.TypeFor[T](), ""); err != nil {
		return err
	}
	return decodeInto(text, target)
}

func check(raw json.RawMessage, t reflect.Type, path string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	target := reflect.New(t).Interface()
	_, readsJSON := target.(json.Unmarshaler)
	_, readsText := target.(encoding.TextUnmarshaler)
	var members map[string]json.RawMessage
	var items []json.RawMessage
	switch kind := t.Kind(); {
	case readsJSON || readsText:
	case (kind == reflect.Struct || kind == reflect.Map) && json.Unmarshal(raw, &members) == nil:
		return checkMembers(members, t, path)
	case (kind == reflect.Slice || kind == reflect.Array) && json.Unmarshal(raw, &items) == nil:
		for i, item := range items {
			if err := check(item, t.Elem(), fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
		return nil
	}
	err := json.Unmarshal(raw, target)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("expected %s, found %s", mismatch.Type, mismatch.Value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", cmp.Or(path, "config"), err)
	}
	return nil
}

func checkMembers(members map[string]json.RawMessage, t reflect.Type, path string) error {
	fields := map[string]reflect.Type{}
	if t.Kind() == reflect.Struct {
		addFields(fields, t)
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		field, at := fields[key], strings.TrimPrefix(path+"."+key, ".")
		if t.Kind() == reflect.Map {
			field = t.Elem()
		} else if field == nil {
			known := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
			return fmt.Errorf("%s: unknown key, expected %s", at, cmp.Or(known, "none"))
		}
		if err := check(members[key], field, at); err != nil {
			return err
		}
	}
	return nil
}

// addFields names a struct's fields as encoding/json does. Its own fields hide those that it embeds.
func addFields(fields map[string]reflect.Type, t reflect.Type) {
	for i := range t.NumField() {
		field := t.Field(i)
		tag := field.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case field.Anonymous && name == "" && inner.Kind() == reflect.Struct:
			own := maps.Clone(fields)
			addFields(fields, inner)
			maps.Copy(fields, own)
		case tag == "-" || !field.IsExported():
		case slices.Contains(strings.Split(options, ","), "string"):
			fields[cmp.Or(name, field.Name)] = reflect.TypeFor[string]()
		default:
			fields[cmp.Or(name, field.Name)] = field.Type
		}
	}
}

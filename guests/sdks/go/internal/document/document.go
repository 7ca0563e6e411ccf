// Package document reads and writes JSON so that nothing is lost on the way.
package document

import (
	"encoding/json"
	"strings"
)

// Decode takes valid JSON, as the host and Encode write it. It keeps an untyped number as a json.Number,
// since a float64 would round it.
func Decode[T any](text string) (T, error) {
	var value T
	err := decodeInto(text, &value)
	return value, err
}

func Encode(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n"), err
}

// Convert reads value's JSON as a T.
func Convert[T any](value any) (converted T, err error) {
	text, err := Encode(value)
	if err != nil {
		return converted, err
	}
	return Decode[T](text)
}

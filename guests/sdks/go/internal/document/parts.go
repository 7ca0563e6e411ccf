package document

import (
	"iter"
	"strings"
)

// These take valid JSON apart without decoding it, which in WebAssembly would cost more than most reconciles do.

// Members yields an object's keys with the text of their values. Any other value has none.
func Members(object string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		if !strings.HasPrefix(object, "{") {
			return
		}
		for key, rest := next(object[1:]); key != ""; key, rest = next(rest) {
			var value string
			value, rest = next(rest)
			// A key is always a string.
			if name, _ := String(key); !yield(name, value) {
				return
			}
		}
	}
}

func items(array string) (found []string) {
	for item, rest := next(array[1:]); item != ""; item, rest = next(rest) {
		found = append(found, item)
	}
	return found
}

// String decodes a JSON string.
func String(text string) (string, error) {
	if len(text) >= 2 && text[0] == '"' && strings.IndexByte(text, '\\') < 0 {
		return text[1 : len(text)-1], nil
	}
	return Decode[string](text)
}

// next returns the first key or value in text, or none at the end of what encloses it.
func next(text string) (value, rest string) {
	start := 0
	for start < len(text) && isSeparator(text[start]) {
		start++
	}
	depth, end := 0, start
	for ; end < len(text); end++ {
		switch c := text[end]; {
		case c == '"':
			end = closingQuote(text, end)
		case c == '{' || c == '[':
			depth++
		case depth > 0 && (c == '}' || c == ']'):
			depth--
		case depth == 0 && (c == '}' || c == ']' || isSeparator(c)):
			return text[start:end], text[end:]
		}
	}
	return text[start:], ""
}

func closingQuote(text string, opening int) int {
	for at := opening; ; {
		at += 1 + strings.IndexByte(text[at+1:], '"')
		backslashes := 0
		for text[at-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return at
		}
	}
}

func isSeparator(c byte) bool { return c == ',' || c == ':' || c <= ' ' }

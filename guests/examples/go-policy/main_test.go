package main

import "testing"

func TestOnlyPinnedAndExemptImagesAreAllowed(t *testing.T) {
	config := Config{Exempt: []string{"sandbox/"}}
	for image, want := range map[string]bool{
		"nginx":                  false,
		"nginx:latest":           false,
		"registry:5000/app":      false,
		"nginx:1.27":             true,
		"registry:5000/app:1":    true,
		"nginx:latest@sha256:ab": true,
		"sandbox/tool":           true,
	} {
		if got := config.allows(image); got != want {
			t.Errorf("allows(%q) = %v, want %v", image, got, want)
		}
	}
}

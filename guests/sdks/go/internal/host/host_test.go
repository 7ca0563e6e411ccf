package host

import (
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestLogLinesKeepTheirLevelsAndFields(t *testing.T) {
	var lines []string
	logger := slog.New(logHandler{send: func(level Level, message string, fields []Field) {
		lines = append(lines, fmt.Sprint(level, " ", message, " ", fields))
	}})
	logger.Debug("a")
	logger.Info("b", "n", 1)
	logger.With("x", true).WithGroup("g").Warn("c", slog.Group("h", "y", "z"))
	logger.Error("d")
	if want := []string{"0 a []", "1 b [{n 1}]", "2 c [{x true} {g.h.y z}]", "3 d []"}; !slices.Equal(lines, want) {
		t.Errorf("got %q", lines)
	}
}

func TestAPanicInALibraryIsPlacedInItsCaller(t *testing.T) {
	defer func() {
		message, stack := describePanic(recover())
		if !regexp.MustCompile(`^panic at \S*host_test\.go:\d+: strings: negative Repeat count$`).MatchString(message) {
			t.Errorf("the message is %q", message)
		}
		if !strings.Contains(stack, "strings.go:") {
			t.Errorf("the stack is %q", stack)
		}
	}()
	t.Log(strings.Repeat("a", -len(t.Name())))
}

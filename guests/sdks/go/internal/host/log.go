package host

import (
	"context"
	"log/slog"
	"slices"
)

// logHandler turns slog's records into the host's lines. Groups become dotted keys.
type logHandler struct {
	send   func(Level, string, []Field)
	prefix string
	fields []Field
}

// The host has the level, and filters.
func (logHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	fields := slices.Clip(h.fields)
	for attr := range record.Attrs {
		fields = flatten(fields, h.prefix, attr)
	}
	level := LevelDebug
	switch {
	case record.Level >= slog.LevelError:
		level = LevelError
	case record.Level >= slog.LevelWarn:
		level = LevelWarn
	case record.Level >= slog.LevelInfo:
		level = LevelInfo
	}
	h.send(level, record.Message, fields)
	return nil
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.fields = flatten(slices.Clip(h.fields), h.prefix, attrs...)
	return h
}

func (h logHandler) WithGroup(name string) slog.Handler {
	h.prefix = within(h.prefix, name)
	return h
}

func within(prefix, group string) string {
	if group == "" {
		return prefix
	}
	return prefix + group + "."
}

func flatten(fields []Field, prefix string, attrs ...slog.Attr) []Field {
	for _, attr := range attrs {
		if value := attr.Value.Resolve(); value.Kind() == slog.KindGroup {
			fields = flatten(fields, within(prefix, attr.Key), value.Group()...)
		} else if !attr.Equal(slog.Attr{}) {
			fields = append(fields, Field{prefix + attr.Key, value.String()})
		}
	}
	return fields
}

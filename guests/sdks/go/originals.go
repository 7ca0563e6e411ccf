package sdk

import (
	"fmt"
	"sync"
	"weak"

	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
)

// originals has the text of each object of a kind that this reconcile has read, so that a replace can keep the fields
// that a struct lacks. They are found by their version, since callers copy structs freely.
type originals struct {
	sync.Mutex
	seen      map[original]bool // Reading an object again must take no more memory.
	unindexed []original        // Most are never replaced, and are not worth parsing again.
	byVersion map[version]original
	partial   map[any]bool // By weak pointer, for when the same version was also read whole.
	// A replace decodes its original again. If it changes nothing, the answer is that text, and this saves a third time.
	spareText string
	spare     any
}

type original struct {
	text      string
	isPartial bool
}

type version struct{ uid, resourceVersion string }

type source struct {
	host.Kind
	subresource string
}

var (
	originalsByKind = map[source]*originals{}
	byKindMutex     sync.Mutex
)

func (a API[T]) originals() *originals {
	key := source{a.query.Kind, a.subresource}
	// A status is the object itself, but a scale only shares its version.
	if key.subresource == "status" {
		key.subresource = ""
	}
	byKindMutex.Lock()
	defer byKindMutex.Unlock()
	found := originalsByKind[key]
	if found == nil {
		found = &originals{seen: map[original]bool{}, byVersion: map[version]original{}, partial: map[any]bool{}}
		originalsByKind[key] = found
	}
	return found
}

func (o *originals) addAt(at address, read original) {
	o.Lock()
	defer o.Unlock()
	o.index(at, read)
}

func (o *originals) index(at address, read original) {
	key := version{at.UID, at.ResourceVersion}
	if _, isKnown := o.byVersion[key]; at.ResourceVersion != "" && (!isKnown || !read.isPartial) {
		o.byVersion[key] = read
	}
}

func (o *originals) add(read original) {
	o.Lock()
	defer o.Unlock()
	if !o.seen[read] {
		o.seen[read], o.unindexed = true, append(o.unindexed, read)
	}
}

func (o *originals) markPartial(object any) {
	o.Lock()
	defer o.Unlock()
	o.partial[object] = true
}

func (o *originals) keepSpare(text string, decoded any) {
	o.Lock()
	defer o.Unlock()
	o.spareText, o.spare = text, decoded
}

func (o *originals) takeSpare(text string) (decoded any) {
	o.Lock()
	defer o.Unlock()
	if o.spareText == text {
		decoded, o.spare = o.spare, nil
	}
	return decoded
}

func (o *originals) find(identity func() any, at address) original {
	o.Lock()
	defer o.Unlock()
	for _, read := range o.unindexed {
		if its, err := addressIn(read.text); err == nil {
			o.index(its, read)
		}
	}
	o.unindexed = nil
	found := o.byVersion[version{at.UID, at.ResourceVersion}]
	found.isPartial = found.isPartial || len(o.partial) > 0 && o.partial[identity()]
	return found
}

// whole returns the object with all that it had when it was read and that T does not know.
func (a API[T]) whole(object *T) (string, address, error) {
	text, at, err := a.encode(object)
	if err != nil {
		return "", at, err
	}
	originals := a.originals()
	switch read := originals.find(func() any { return weak.Make(object) }, at); {
	case read.isPartial:
		message := fmt.Sprintf("only some fields of the %s %s were read, and this write would erase the others", a.query.Kind.Kind, at.Name)
		return "", at, &callError{message, ErrInvalid}
	case read.text != "":
		var decoded *T
		text, decoded, err = document.Replace[T](read.text, text)
		originals.keepSpare(read.text, decoded)
	}
	return text, at, err
}

package document

import (
	"maps"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

type item struct {
	A int `json:"a"`
}

type known struct {
	Gone     int    `json:"gone,omitempty"`
	Added    int    `json:"added,omitempty"`
	Ready    bool   `json:"ready"`
	Edited   []item `json:"edited"`
	Narrowed []item `json:"narrowed"`
	Status   item   `json:"status,omitzero"`
}

func replace(original string, edited any) (string, error) {
	text, _ := Encode(edited)
	replaced, _, err := Replace[known](original, text)
	return replaced, err
}

func TestMembersAreFoundAmongSpacesEscapesAndNesting(t *testing.T) {
	got := maps.Collect(Members(`{ "a\u0062" : "}\\\"," ,"c":[{"d":"]"}, 1],
"e":-1.5e3, "":{}}`))
	want := map[string]string{"ab": `"}\\\","`, "c": `[{"d":"]"}, 1]`, "e": "-1.5e3", "": "{}"}
	if !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestEditsKeepWhatTheTypeDoesNotKnow(t *testing.T) {
	for _, c := range []struct {
		name           string
		with           func(string, any) (string, error)
		original, want string
		edit           func(*known)
	}{
		{
			"numbers and nulls", Change[known],
			`{"big":9007199254740993,"gone":1,"none":null,"ready":null,"tiny":1.10}`,
			`{"added":1,"big":9007199254740993,"none":null,"ready":null,"tiny":1.10}`,
			func(k *known) { k.Gone, k.Added = 0, 1 },
		},
		{
			"lists", Change[known],
			`{"edited":[{"a":1,"new":1}],"narrowed":[{"a":1},{"a":2,"new":1}]}`,
			`{"edited":[{"a":2,"new":1}],"narrowed":[{"a":2,"new":1}]}`,
			func(k *known) { k.Edited[0].A, k.Narrowed = 2, k.Narrowed[1:] },
		},
		{
			"items that change places", Change[known],
			`{"edited":[{"a":1,"new":1},{"a":2}]}`, `{"edited":[{"a":2},{"a":1,"new":1}]}`,
			func(k *known) { k.Edited = []item{{2}, {1}} },
		},
		{
			"a struct that was omitted", Change[known],
			`{"status":{"new":1}}`, `{"status":{"a":1,"new":1}}`,
			func(k *known) { k.Status.A = 1 },
		},
		{"a change adds no zeros", Change[known], `{}`, `{}`, func(*known) {}},
		{"a replace adds zeros, but no nulls", replace, `{}`, `{"ready":false}`, func(*known) {}},
	} {
		t.Run(c.name, func(t *testing.T) {
			object, err := Decode[known](c.original)
			if err != nil {
				t.Fatal(err)
			}
			c.edit(&object)
			if got, err := c.with(c.original, object); got != c.want || err != nil {
				t.Errorf("got %s, %v\nwant %s", got, err, c.want)
			}
		})
	}
}

func TestUntypedObjectsRoundTrip(t *testing.T) {
	const original = `{"big":9007199254740993,"html":"<a>","none":null}`
	object, _ := Decode[map[string]any](original)
	object["set"] = nil
	want := strings.TrimSuffix(original, "}") + `,"set":null}`
	if got, err := Change[map[string]any](original, object); got != want || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

type shared struct {
	Zone string `json:"zone"`
}

type config struct {
	shared
	Name    string           `json:"name"`
	Items   []item           `json:"items"`
	ByName  map[string]*item `json:"byName"`
	Address netip.Addr       `json:"address"`
	Quoted  int              `json:"quoted,string"`
	Hidden  string           `json:"-"`
}

func TestStrictNamesTheKey(t *testing.T) {
	for text, want := range map[string]string{
		`{"nmae":""}`:                   "nmae: unknown key, expected address, byName, items, name, quoted, zone",
		`{"Name":""}`:                   "Name: unknown key",
		`{"Hidden":""}`:                 "Hidden: unknown key",
		`{"name":1}`:                    "name: expected string, found number",
		`{"items":"a"}`:                 "items: expected",
		`{"items":[{"a":1},{"a":1.5}]}`: "items[1].a: expected int, found number 1.5",
		`{"byName":{"x":{"b":1}}}`:      "byName.x.b: unknown key, expected a",
		`{"address":"nowhere"}`:         "address: ",
		`[]`:                            "config: expected",
	} {
		if err := Strict(text, &config{}); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestStrictKeepsDefaults(t *testing.T) {
	got := config{Name: "default"}
	err := Strict(`{"zone":"a","quoted":"1","items":null}`, &got)
	if want := (config{shared: shared{"a"}, Name: "default", Quoted: 1}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// This is the guest that ../README.md specifies.
package main

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"wasmfleet.dev/sdk"
)

type config struct {
	Greeting string `json:"greeting"`
}

type probe struct {
	Metadata sdk.ObjectMeta `json:"metadata"`
	Spec     struct {
		Do       string            `json:"do,omitempty"`
		Data     map[string]string `json:"data,omitempty"`
		Selector string            `json:"selector,omitempty"`
		Get      string            `json:"get,omitempty"`
		Method   string            `json:"method,omitempty"`
		URL      string            `json:"url,omitempty"`
		Header   string            `json:"header,omitempty"`
		Send     string            `json:"send,omitempty"`
		Times    int               `json:"times,omitempty"`
	} `json:"spec"`
	Status status `json:"status"`
}

type status struct {
	Conditions []sdk.Condition   `json:"conditions,omitempty"`
	Names      []string          `json:"names,omitzero"`
	Seen       map[string]string `json:"seen,omitzero"`
	Live       *bool             `json:"live,omitempty"`
	Batch      []string          `json:"batch,omitempty"`
	Strict     bool              `json:"strict,omitempty"`
	Errors     []string          `json:"errors,omitempty"`
	Memo       json.RawMessage   `json:"memo,omitempty"`
	Random     string            `json:"random,omitempty"`
	Year       int               `json:"year,omitempty"`
	Unique     *bool             `json:"unique,omitempty"`
	Recent     *bool             `json:"recent,omitempty"`
	Plural     string            `json:"plural,omitempty"`
	Discovered *bool             `json:"discovered,omitempty"`
	Version    int               `json:"version,omitempty"`
	Attached   []string          `json:"attached,omitzero"`
	Words      string            `json:"words,omitempty"`
	Code       int               `json:"code,omitempty"`
	Echo       string            `json:"echo,omitempty"`
	Text       *string           `json:"text,omitempty"`
}

type configMap struct {
	Metadata sdk.ObjectMeta    `json:"metadata"`
	Data     map[string]string `json:"data,omitempty"`
}

const (
	finalizer = "conformance.test/held"
	point     = "conformance/words"
	service   = "https://service.test/v1/"
)

var (
	//go:embed crd.yaml
	crd string

	probes     = sdk.NewAPI[probe]("conformance.test/v1", "Probe")
	configMaps = sdk.NewAPI[configMap]("v1", "ConfigMap")
	total      = sdk.Metric{Name: "conformance_total", Type: sdk.Counter, Help: "Reports.", Labels: []string{"name"}}
	state      = sdk.Metric{Name: "conformance_state", Type: sdk.Gauge, Help: "A state.", Labels: []string{"state"}, OnePerKey: true}
)

func init() { sdk.Export(config{Greeting: "hello"}, module) }

func main() {}

func module(c config) (sdk.Module, error) {
	permit := func(group, resource string, verbs ...string) sdk.Permission {
		return sdk.Permission{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	judged := sdk.Match{
		Namespaces: []string{"judged"},
		Rules:      []sdk.Rule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"create", "update"}}},
	}
	return sdk.Module{
		Controllers: []sdk.AnyController{
			sdk.Controller[probe]{Name: "probe", For: probes, Finalizers: []string{finalizer}, Reconcile: c.reconcile},
		},
		Policies: []sdk.AnyPolicy{
			sdk.Policy[string, sdk.Object]{Name: "words", Review: c.words, Attachments: []sdk.Attachment{{Point: point}}},
			sdk.Policy[[]sdk.Candidate, sdk.Placing]{Name: "scores", Review: scores, Attachments: []sdk.Attachment{{Point: sdk.PointFleetScores}}},
			sdk.Policy[sdk.LiveObject, sdk.Applying]{Name: "health", Review: health, Attachments: []sdk.Attachment{{Point: sdk.PointFleetHealth}}},
			sdk.Policy[sdk.Gate, sdk.Gating]{Name: "gate", Review: gate, Attachments: []sdk.Attachment{{Point: sdk.PointFleetGate}}},
			sdk.Policy[configMap, sdk.Admission]{Name: "judge", Review: c.evaluate, Attachments: []sdk.Attachment{
				{Point: sdk.PointAdmission, Match: judged, Webhook: sdk.Webhook{Mutating: true}},
			}},
		},
		Permissions: []sdk.Permission{
			permit("conformance.test", "probes", "get", "list", "update", "patch"),
			permit("conformance.test", "probes/status", "update"),
			permit("", "configmaps", "get", "list", "create", "update", "patch", "delete"),
			permit("", "events", "create"),
			{NonResourceURLs: []string{"/version"}, Verbs: []string{"get"}},
			{Points: []string{point}},
		},
		HTTP:    []sdk.HTTPRule{{URLs: []string{service}, Methods: []string{"GET", "PUT", "DELETE"}}},
		CRDs:    []string{crd},
		Points:  []sdk.Point{{Name: point, Schema: sdk.Object{"type": "string"}}},
		Metrics: []sdk.Metric{total, state},
	}, nil
}

func (c config) reconcile(request sdk.Request[probe]) (next sdk.Next, err error) {
	p, maps := request.Object, configMaps.In(request.Namespace)
	switch p.Spec.Do {
	case "children":
		if p.Metadata.IsDeleting() {
			return next, release(p, maps)
		}
		err = c.children(p, maps)
	case "read":
		err = read(p, maps)
	case "patch":
		err = patch(p, maps)
	case "errors":
		classify(p, maps)
	case "relabel":
		return next, relabel(p)
	case "report":
		slog.Info(c.Greeting + " from " + request.Name)
		probes.Warning(p, "Probed", c.Greeting)
		total.Measure(1, request.Name)
		return next, nil
	case "later":
		if request.Memo == nil {
			return sdk.Next{After: 10 * time.Minute, Memo: sdk.Object{"n": 1}}, nil
		}
		p.Status.Memo, next.Memo = request.Memo, request.Memo
	case "system":
		err = system(p)
	case "cluster":
		err = cluster(&p.Status)
	case "consult":
		err = consult(&p.Status)
	case "call":
		if err = call(p); err != nil {
			p.Status.Errors = []string{class(nil, err)}
			_, unsaved := probes.ReplaceStatus(p)
			return next, errors.Join(err, unsaved)
		}
	case "fail":
		err = sdk.Terminal(errors.New("as asked"))
	case "crash":
		panic("on purpose")
	default:
		return next, nil
	}
	if err == nil {
		_, err = probes.ReplaceStatus(p)
	}
	return next, err
}

func (c config) children(p *probe, maps sdk.API[configMap]) error {
	if err := probes.AddFinalizer(p, finalizer); err != nil {
		return err
	}
	name, write := p.Metadata.Name+"-child", maps.Replace
	child, err := maps.Get(name)
	if err != nil {
		return err
	}
	if child == nil {
		child, write = &configMap{Metadata: sdk.ObjectMeta{Name: name}}, maps.Create
	}
	child.Data, child.Metadata.OwnerReferences = p.Spec.Data, []sdk.OwnerReference{probes.ControllerRef(p)}
	if _, err := write(child); err != nil {
		return err
	}
	_, err = maps.Apply(&configMap{Metadata: sdk.ObjectMeta{Name: p.Metadata.Name + "-loose"}, Data: p.Spec.Data})
	sdk.SetCondition(&p.Status.Conditions, sdk.Condition{
		Type: "Ready", Status: sdk.ConditionTrue, Reason: "Done", Message: c.Greeting,
		ObservedGeneration: p.Metadata.Generation,
	})
	return err
}

func release(p *probe, maps sdk.API[configMap]) error {
	loose, err := maps.Get(p.Metadata.Name + "-loose")
	if loose != nil {
		err = maps.Delete(loose)
	}
	if err != nil {
		return err
	}
	return probes.RemoveFinalizer(p, finalizer)
}

func read(p *probe, maps sdk.API[configMap]) error {
	matching, listErr := maps.List(p.Spec.Selector)
	seen, getErr := maps.Fields("/data/a").Get(p.Spec.Get)
	live, liveErr := maps.Live().Get(p.Spec.Get)
	p.Status.Names, p.Status.Seen, p.Status.Live = []string{}, map[string]string{"absent": "yes"}, new(live != nil)
	for _, match := range matching {
		p.Status.Names = append(p.Status.Names, match.Metadata.Name)
	}
	if seen != nil {
		p.Status.Seen = seen.Data
	}
	return errors.Join(listErr, getErr, liveErr)
}

func patch(p *probe, maps sdk.API[configMap]) error {
	target := p.Metadata.Name + "-target"
	setting := func(key string) sdk.Object { return sdk.Object{"data": sdk.Object{key: "yes"}} }
	if _, err := maps.MergePatch(target, setting("merge")); err != nil {
		return err
	}
	if _, err := maps.StrategicPatch(target, setting("strategic")); err != nil {
		return err
	}
	if _, err := maps.JSONPatch(target, `[{"op": "add", "path": "/data/json", "value": "yes"}]`); err != nil {
		return err
	}
	batch := maps.Batch()
	p.Status.Batch = nil
	for _, result := range sdk.Submit(batch.MergePatch(target, setting("batch")), batch.MergePatch("missing", setting("batch"))) {
		switch {
		case result.Err == nil:
			p.Status.Batch = append(p.Status.Batch, "ok")
		case errors.Is(result.Err, sdk.ErrNotFound):
			p.Status.Batch = append(p.Status.Batch, "not-found")
		default:
			return result.Err
		}
	}
	if _, err := maps.DryRun().MergePatch(target, `{"datta": {}}`); err != nil {
		return err
	}
	_, refusal := maps.DryRun().Strict().MergePatch(target, `{"datta": {}}`)
	p.Status.Strict = refusal != nil && strings.Contains(refusal.Error(), "datta")
	_, err := maps.DryRun().Create(&configMap{Metadata: sdk.ObjectMeta{Name: p.Metadata.Name + "-dry"}})
	return err
}

func class(_ any, err error) string {
	switch {
	case errors.Is(err, sdk.ErrDenied):
		return "denied"
	case errors.Is(err, sdk.ErrUnknownKind):
		return "unknown-kind"
	case errors.Is(err, sdk.ErrConflict):
		return "conflict"
	case errors.Is(err, sdk.ErrInvalid):
		return "invalid"
	case errors.Is(err, sdk.ErrUnreachable):
		return "unreachable"
	}
	return "other"
}

func classify(p *probe, maps sdk.API[configMap]) {
	p.Status.Errors = []string{
		class(sdk.NewAPI[sdk.Object]("v1", "Secret").In(p.Metadata.Namespace).Get("s")),
		class(sdk.NewAPI[sdk.Object]("nowhere.test/v1", "Nothing").In(p.Metadata.Namespace).Get("n")),
		class(maps.Create(&configMap{Metadata: sdk.ObjectMeta{Name: p.Metadata.Name + "-target"}})),
	}
}

func relabel(p *probe) error {
	untyped := sdk.NewAPI[sdk.Object]("conformance.test/v1", "Probe").In(p.Metadata.Namespace)
	object, err := untyped.Get(p.Metadata.Name)
	if object == nil {
		return err
	}
	(*object)["metadata"].(sdk.Object)["labels"] = with(sdk.MetaOf(object).Labels, "seen", "yes")
	_, err = untyped.Replace(object)
	return err
}

func with(labels map[string]string, key, value string) map[string]string {
	if labels == nil {
		labels = map[string]string{}
	}
	labels[key] = value
	return labels
}

func system(p *probe) error {
	if p.Status.Random == "" {
		p.Status.Random, p.Status.Year = fmt.Sprintf("%016x", rand.Uint64()), time.Now().Year()
	}
	all, err := probes.In(p.Metadata.Namespace).List("")
	isTwin := func(other *probe) bool {
		return other.Metadata.Name != p.Metadata.Name && other.Status.Random == p.Status.Random
	}
	p.Status.Unique, p.Status.Recent = new(!slices.ContainsFunc(all, isTwin)), new(p.Status.Year >= 2025)
	return err
}

func cluster(s *status) error {
	var local sdk.Cluster
	resource, resolveErr := local.Resolve(configMaps.Kind())
	discovery, discoverErr := local.Discover()
	version, _, probeErr := local.Probe("/version", 5*time.Second)
	s.Plural, s.Version = resource.Plural, version
	s.Discovered = new(slices.ContainsFunc(discovery.Resources, func(r sdk.Resource) bool { return r.Kind == configMaps.Kind() }))
	return errors.Join(resolveErr, discoverErr, probeErr)
}

func consult(s *status) error {
	policies, err := sdk.Attached(point)
	if err != nil {
		return err
	}
	s.Attached = []string{}
	for _, policy := range policies {
		s.Attached = append(s.Attached, policy.Name)
	}
	s.Words, err = sdk.Consult(point, "well,", sdk.Object{})
	return err
}

func call(p *probe) error {
	if p.Status.Code != 0 {
		return nil
	}
	request, err := http.NewRequest(p.Spec.Method, p.Spec.URL, strings.NewReader(strings.Repeat(p.Spec.Send, p.Spec.Times)))
	if err != nil {
		return err
	}
	request.Header.Set(p.Spec.Header, p.Metadata.Name)
	// Libraries make clients and transports of their own.
	answer, err := (&http.Client{Transport: &http.Transport{}, Timeout: time.Minute}).Do(request)
	if err != nil {
		return err
	}
	text, err := io.ReadAll(answer.Body)
	p.Status.Code, p.Status.Echo, p.Status.Text = answer.StatusCode, answer.Header.Get("X-Echo"), new(string(text))
	return err
}

func (c config) words(review sdk.Review[string, sdk.Object]) (sdk.Verdict, error) {
	return sdk.Change(review.Object + " " + c.Greeting), nil
}

func (c config) evaluate(review sdk.Review[configMap, sdk.Admission]) (sdk.Verdict, error) {
	object, asked := review.Object, review.Context
	switch object.Data["verdict"] {
	case "deny":
		return sdk.Deny(fmt.Sprintf("no %s for %s", asked.Operation, asked.UserInfo.Username)), nil
	case "change":
		object.Metadata.Labels = with(object.Metadata.Labels, "judged", c.Greeting)
		return sdk.Change(object), nil
	case "read":
		reasons, err := configMaps.In(asked.Namespace).Get("reasons")
		if reasons == nil {
			return sdk.Verdict{}, errors.Join(errors.New("cannot read the reasons"), err)
		}
		return sdk.Deny(reasons.Data["reason"]), nil
	case "call":
		answer, err := http.Get(service + "reason")
		if err != nil {
			return sdk.Verdict{}, err
		}
		reason, err := io.ReadAll(answer.Body)
		return sdk.Deny(string(reason)), err
	case "error":
		return sdk.Verdict{}, errors.New("as asked")
	case "crash":
		panic("on purpose")
	}
	return sdk.Allow(), nil
}

func scores(review sdk.Review[[]sdk.Candidate, sdk.Placing]) (sdk.Verdict, error) {
	for index, candidate := range review.Object {
		review.Object[index].Score += int32(len(candidate.Properties))
	}
	return sdk.Change(review.Object), nil
}

func health(review sdk.Review[sdk.LiveObject, sdk.Applying]) (sdk.Verdict, error) {
	reason := fmt.Sprintf("%s on %s", review.Object.Status["phase"], review.Context.Cluster)
	return review.Object.WithHealth(sdk.HealthFailed, reason), nil
}

func gate(review sdk.Review[sdk.Gate, sdk.Gating]) (sdk.Verdict, error) {
	if done := review.Object.Done; len(done) > 0 {
		return review.Object.Fail("after " + done[0].Name), nil
	}
	return review.Object.Hold(review.Context.Now, review.Object.Cluster.Name+" is first"), nil
}

STATICCHECK := v0.7.0
GO_SDK := guests/sdks/go
GO_TEMPLATES := guests/examples/go-controller guests/examples/go-policy
GO_GUESTS := $(GO_TEMPLATES) tests/conformance/go tests/bench/guests/edit-go
GO_ADAPTER := $(GO_SDK)/controllerruntime
GO_KUBEBUILDER := guests/examples/go-controller-runtime
# The guests that have dependencies.
GO_PORTS := $(GO_KUBEBUILDER) tests/controller-runtime tests/bench/guests/settings-go tests/snapshot/go
GO_LINTER := $(TOOLS)/staticcheck-$(STATICCHECK)/staticcheck
# Not ./..., since the generated bindings turn integers into pointers.
GO_SDK_PACKAGES := . ./internal/document ./internal/host

export GOMODCACHE := $(CACHE)/go-mod
export GOFLAGS := -modcacherw

.PHONY: lint-go unit-go go-modules

# The tests build with no network.
e2e: go-modules
go-modules: test-tools
	@set -e; for module in $(GO_PORTS); do go -C $$module mod download; done
	@go -C $(GO_ADAPTER) mod download -modfile generate/tool.mod

# The conformance guest embeds a symlink.
lint-go: test-tools linters
	test -x $(GO_LINTER) || CGO_ENABLED=0 \
		GOBIN=$(dir $(GO_LINTER)) go install honnef.co/go/tools/cmd/staticcheck@$(STATICCHECK)
	! gofmt -l $(GO_SDK) $(GO_GUESTS) $(GO_KUBEBUILDER) 2>&1 | grep .
	$(TOOLS)/linters/bin/shellcheck $(GO_SDK)/internal/generate.sh
	@export CGO_ENABLED=0 STATICCHECK_CACHE=$(CACHE)/staticcheck GODEBUG=embedfollowsymlinks=1; set -ex; \
	check() { (cd "$$1" && shift && go vet "$$@" && $(GO_LINTER) "$$@"); }; \
	check $(GO_SDK) $(GO_SDK_PACKAGES); \
	for module in $(GO_ADAPTER) $(GO_PORTS); do check $$module ./...; done; \
	export GOOS=wasip1 GOARCH=wasm; \
	check $(GO_SDK) $(GO_SDK_PACKAGES) ./internal/abi ./internal/wasihttp ./internal/warm; \
	check $(GO_SDK) -tags wasmfleet_snapshot ./internal/snapshot; \
	for guest in $(GO_GUESTS); do check $$guest .; done

unit-go: test-tools
	CGO_ENABLED=0 go -C $(GO_SDK) test $(GO_SDK_PACKAGES)
	for template in $(GO_TEMPLATES); do CGO_ENABLED=0 go -C $$template test . || exit; done
	for module in $(GO_ADAPTER) $(GO_KUBEBUILDER); do CGO_ENABLED=0 go -C $$module test ./... || exit; done

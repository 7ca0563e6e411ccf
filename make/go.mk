STATICCHECK := v0.7.0
GO_SDK := guests/sdks/go
GO_TEMPLATES := guests/examples/go-controller guests/examples/go-policy
GO_GUESTS := $(GO_TEMPLATES) tests/conformance/go tests/bench/guests/edit-go
GO_LINTER := $(TOOLS)/staticcheck-$(STATICCHECK)/staticcheck
# Not ./..., since the generated bindings turn integers into pointers.
GO_SDK_PACKAGES := . ./internal/document ./internal/host

.PHONY: lint-go unit-go

# The conformance guest embeds a symlink.
lint-go: test-tools linters
	test -x $(GO_LINTER) || CGO_ENABLED=0 GOMODCACHE=$(CACHE)/go-mod GOFLAGS=-modcacherw \
		GOBIN=$(dir $(GO_LINTER)) go install honnef.co/go/tools/cmd/staticcheck@$(STATICCHECK)
	! gofmt -l $(GO_SDK) $(GO_GUESTS) 2>&1 | grep .
	$(TOOLS)/linters/bin/shellcheck $(GO_SDK)/internal/generate.sh
	@export CGO_ENABLED=0 STATICCHECK_CACHE=$(CACHE)/staticcheck GODEBUG=embedfollowsymlinks=1; set -ex; \
	check() { (cd "$$1" && shift && go vet "$$@" && $(GO_LINTER) "$$@"); }; \
	check $(GO_SDK) $(GO_SDK_PACKAGES); \
	export GOOS=wasip1 GOARCH=wasm; \
	check $(GO_SDK) $(GO_SDK_PACKAGES) ./internal/abi; \
	for guest in $(GO_GUESTS); do check $$guest .; done

unit-go: test-tools
	CGO_ENABLED=0 go -C $(GO_SDK) test $(GO_SDK_PACKAGES)
	for template in $(GO_TEMPLATES); do CGO_ENABLED=0 go -C $$template test . || exit; done

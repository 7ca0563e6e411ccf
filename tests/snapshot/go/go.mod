module example.com/draws

go 1.26.0

require (
	example.com/library v0.0.0
	github.com/google/uuid v1.6.0
	k8s.io/apimachinery v0.37.0
	wasmfleet.dev/sdk v0.0.0
)

replace example.com/library => ./library

replace wasmfleet.dev/sdk => ./sdk

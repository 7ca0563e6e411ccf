module example.com/edit

go 1.26

require wasmfleet.dev/sdk v0.0.0

replace wasmfleet.dev/sdk => ./sdk

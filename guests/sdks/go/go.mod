module wasmfleet.dev/sdk

go 1.26

package sdk

import (
	_ "wasmfleet.dev/sdk/internal/bindings/wit_exports" // The component's exports.
	_ "wasmfleet.dev/sdk/internal/snapshot"             // Those that the build calls.
)

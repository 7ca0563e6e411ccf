package sdk

import _ "wasmfleet.dev/sdk/internal/bindings/wit_exports" // The component's exports.

//! The `wasmfleet` binary.

fn main() -> std::process::ExitCode {
    wasmfleet::main()
}

use std::path::Path;

use anyhow::Result;

use super::toolchain::GO;
use super::{SCRATCH, wrap};

pub async fn build(dir: &Path) -> Result<Vec<u8>> {
    let module = format!("{SCRATCH}/core.wasm");
    eprintln!("Running go build, which fetches what go.mod names from the module proxy");
    let arguments = [
        "build",
        "-buildmode=c-shared",
        // The SDK finds the author's frames in a panic by their paths.
        "-trimpath",
        "-buildvcs=false",
        // The SDK allocates for the host through the runtime's sbrk.
        "-ldflags=-checklinkname=0 -s -w",
        "-o",
        &module,
        ".",
    ];
    GO.finish(GO.command(dir, &arguments).envs([("GOOS", "wasip1"), ("GOARCH", "wasm"), ("CGO_ENABLED", "0")])).await?;
    wrap::reactor(std::fs::read(dir.join(module))?, &dir.join("sdk/wit"))
}

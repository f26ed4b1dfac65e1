//! Links libtorch so that the binary runs from any folder without `LD_LIBRARY_PATH`.

use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let Some(lib) = env::var_os("DEP_TCH_LIBTORCH_LIB").and_then(|dir| fs::canonicalize(dir).ok()) else {
        println!(
            "cargo::error=libtorch was not found; run scripts/libtorch, or set LIBTORCH to a libtorch 2.11.0 folder"
        );
        return;
    };
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // An RPATH, unlike a RUNPATH, also serves the libraries that libtorch itself loads.
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags");
        // No symbol of libtorch_cuda is named, so the linker would drop it, and CUDA with it.
        println!("cargo::rustc-link-arg=-Wl,--no-as-needed");
        println!("cargo::rustc-link-arg=-ltorch");
    }
}

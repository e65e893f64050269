//! For build scripts: builds one of the workspace's programs, small and statically linked.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

/// Builds the program of `package`, and gives the compiler its path in `variable`.
pub fn build(package: &str, variable: &str) -> Result<(), Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let directory = PathBuf::from(env::var("OUT_DIR")?).join("init");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--package", package, "--profile", "init"])
        .args(["--target", &target])
        // The outer build holds the lock on its own directories.
        .env("CARGO_TARGET_DIR", &directory)
        .env("CARGO_BUILD_BUILD_DIR", &directory)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            format!("{package} did not build; it needs the C library's static archive").into()
        );
    }
    let program = directory.join(target).join("init").join(package);
    println!("cargo::rustc-env={variable}={}", program.display());
    Ok(())
}

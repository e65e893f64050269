//! Builds init as a statically linked program, which the library then embeds.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let directory = PathBuf::from(env::var("OUT_DIR")?).join("init");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--package", "sandstep-init", "--profile", "init"])
        .args(["--target", &target])
        // The outer build holds the lock on its own directories.
        .env("CARGO_TARGET_DIR", &directory)
        .env("CARGO_BUILD_BUILD_DIR", &directory)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("init did not build; it needs the C library's static archive".into());
    }
    let init = directory.join(target).join("init/sandstep-init");
    println!("cargo::rustc-env=SANDSTEP_INIT={}", init.display());
    println!("cargo::rerun-if-changed=init");
    Ok(())
}

//! Builds the launcher as a statically linked program, which the library then embeds.

#[path = "../build_static.rs"]
mod build_static;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    build_static::build("sandstep-launcher", "SANDSTEP_LAUNCHER")?;
    println!("cargo::rerun-if-changed=../launcher");
    println!("cargo::rerun-if-changed=../init");
    Ok(())
}

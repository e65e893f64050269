//! Builds init as a statically linked program, which the library then embeds.

mod build_static;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    build_static::build("sandstep-init", "SANDSTEP_INIT")?;
    println!("cargo::rerun-if-changed=init");
    Ok(())
}

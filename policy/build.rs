//! Takes the names of Docker's default registry from `oci-spec`, so that it need not be linked.

use oci_spec::distribution::{ParseError, Reference};

fn main() -> Result<(), ParseError> {
    let image = Reference::try_from("a")?;
    println!("cargo::rustc-env=DEFAULT_REGISTRY={}", image.registry());
    println!("cargo::rustc-env=DEFAULT_REGISTRY_ALIAS={}", image.resolve_registry());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

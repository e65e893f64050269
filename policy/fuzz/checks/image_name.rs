//! The input is an image name, as a caller sends it.

use oci_spec::distribution::Reference;
use sandstep_policy::ImageRef;

/// Panics if the name is accepted and is unsafe in a URL, reads back as another image, or means
/// another image to `oci-spec`.
pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let image = match ImageRef::parse(text) {
        Ok(image) => image,
        Err(error) => {
            let message = error.to_string();
            assert!(!message.contains(char::is_control), "unsafe to print: {message:?}");
            return;
        }
    };

    // The name becomes part of the path of a Docker API call, with no escaping.
    let canonical = image.canonical();
    assert!(
        canonical.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@".contains(&byte))
    );
    assert!(canonical.split('/').all(|part| !["", ".", ".."].contains(&part)));
    assert!(image.tag().is_some() || image.digest().is_some(), "it would pull every tag");

    assert_eq!(ImageRef::parse(&canonical).as_ref(), Ok(&image));
    assert_eq!(ImageRef::parse(&image.to_string()).as_ref(), Ok(&image));

    // `oci-spec` keeps the case of a registry's name, so it is given that part in lower case.
    let lowered = match text.split_once('/') {
        Some((first, rest)) => format!("{}/{rest}", first.to_ascii_lowercase()),
        None => text.to_owned(),
    };
    let reference = Reference::try_from(lowered).expect("oci-spec accepts the name too");
    assert_eq!(reference.whole(), canonical);
}

#[test]
fn seeds_pass() {
    sandstep_fuzzing::check_seeds(env!("CARGO_MANIFEST_DIR"), "image_name", check);
}

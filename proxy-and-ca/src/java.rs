//! Writes certificates as a Java key store, since Java reads no PEM file of authorities.
//!
//! The format is JKS, which every release of Java reads as a trust store without being told its
//! type or a password. All of its numbers are big-endian.

use openssl::sha::Sha1;

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE_TAG: u32 = 2;
/// The password of Java's own trust store, which some programs give as a matter of course.
const PASSWORD: &str = "changeit";
/// The format hashes this text between the password and the content.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";

/// A trust store that holds these certificates, each given in DER.
pub fn java_trust_store(certificates: &[&[u8]]) -> Vec<u8> {
    let mut store = Vec::new();
    for number in [MAGIC, VERSION, certificates.len() as u32] {
        store.extend(number.to_be_bytes());
    }
    for (index, certificate) in certificates.iter().enumerate() {
        let created_at_ms = 0_u64;
        store.extend(TRUSTED_CERTIFICATE_TAG.to_be_bytes());
        add_text(&mut store, &format!("authority-{index}"));
        store.extend(created_at_ms.to_be_bytes());
        add_text(&mut store, "X.509");
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }

    let mut digest = Sha1::new();
    for unit in PASSWORD.encode_utf16() {
        digest.update(&unit.to_be_bytes());
    }
    digest.update(DIGEST_SALT);
    digest.update(&store);
    store.extend(digest.finish());
    store
}

fn add_text(store: &mut Vec<u8>, text: &str) {
    store.extend((text.len() as u16).to_be_bytes());
    store.extend(text.as_bytes());
}

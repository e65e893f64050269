//! Checks a Sigstore bundle, which is what cosign 3 writes.
//!
//! The bundle holds a DSSE envelope, and that holds an in-toto statement. `cosign attest` writes the
//! same, so only the statement's predicate type tells a signature from an attestation. The statement
//! is parsed only after its signature has been checked.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use crate::key::PublicKey;
use crate::mismatch::Mismatch;

/// The predicate type of the statement that `cosign sign` makes.
pub const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const STATEMENT_PAYLOAD: &str = "application/vnd.in-toto+json";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundle {
    dsse_envelope: Envelope,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: String,
    payload_type: String,
    /// A bundle's envelope has exactly one, which also bounds the work that it can cause.
    signatures: [EnvelopeSignature; 1],
}

#[derive(Deserialize)]
struct EnvelopeSignature {
    sig: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statement {
    predicate_type: String,
    subject: Vec<Subject>,
}

#[derive(Deserialize)]
struct Subject {
    digest: SubjectDigest,
}

#[derive(Deserialize)]
struct SubjectDigest {
    sha256: Option<String>,
}

/// Returns the key that signed `digest` in this bundle.
pub fn verify<'k>(
    bundle: &[u8],
    digest: &str,
    keys: &'k [PublicKey],
) -> Result<&'k PublicKey, Mismatch> {
    let bundle: Bundle = serde_json::from_slice(bundle).map_err(|_| Mismatch::Malformed)?;
    let Envelope { payload, payload_type, signatures: [signature] } = bundle.dsse_envelope;
    let payload = BASE64_STANDARD.decode(payload).map_err(|_| Mismatch::Malformed)?;
    let signature = BASE64_STANDARD.decode(signature.sig).map_err(|_| Mismatch::Malformed)?;

    let message = signed_message(&payload_type, &payload);
    let key = keys.iter().find(|key| key.has_signed(&message, &signature));
    let key = key.ok_or(Mismatch::OtherKey)?;

    let statement: Statement =
        serde_json::from_slice(&payload).map_err(|_| Mismatch::OtherClaim)?;
    if payload_type != STATEMENT_PAYLOAD || statement.predicate_type != SIGNATURE_PREDICATE {
        return Err(Mismatch::OtherClaim);
    }
    let mut subjects = statement.subject.into_iter().filter_map(|subject| subject.digest.sha256);
    if !subjects.any(|digits| format!("sha256:{digits}") == digest) {
        return Err(Mismatch::OtherDigest);
    }
    Ok(key)
}

/// What the signature of an envelope covers. DSSE calls it the pre-authentication encoding.
fn signed_message(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    let head = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len());
    [head.as_bytes(), payload].concat()
}

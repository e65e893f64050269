//! Checks a "simple signing" payload, which is what cosign wrote before release 3.
//!
//! The payload is parsed only after its signature has been checked. It also names a repository. As
//! in `cosign verify`, that name is ignored, so that an image can be copied with its signatures.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use crate::key::PublicKey;
use crate::mismatch::Mismatch;

const SIGNATURE_TYPE: &str = "cosign container image signature";

#[derive(Deserialize)]
struct Payload {
    critical: Critical,
}

#[derive(Deserialize)]
struct Critical {
    #[serde(rename = "type")]
    kind: String,
    image: SignedImage,
}

#[derive(Deserialize)]
struct SignedImage {
    #[serde(rename = "docker-manifest-digest")]
    digest: String,
}

/// Returns the key that signed `digest` with this payload. `signature` is in base64.
pub fn verify<'k>(
    payload: &[u8],
    signature: &str,
    digest: &str,
    keys: &'k [PublicKey],
) -> Result<&'k PublicKey, Mismatch> {
    let signature = BASE64_STANDARD.decode(signature).map_err(|_| Mismatch::Malformed)?;
    let key = keys.iter().find(|key| key.has_signed(payload, &signature));
    let key = key.ok_or(Mismatch::OtherKey)?;

    let Payload { critical } = serde_json::from_slice(payload).map_err(|_| Mismatch::OtherClaim)?;
    if critical.kind != SIGNATURE_TYPE {
        return Err(Mismatch::OtherClaim);
    }
    if critical.image.digest != digest {
        return Err(Mismatch::OtherDigest);
    }
    Ok(key)
}

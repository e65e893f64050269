//! A statement in a DSSE envelope. Each signature in it is an armoured SSH signature, in base64.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::key::SigningKey;
use crate::origin::Origin;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
pub(crate) const STATEMENT_NAMESPACE: &str = "sandstep-provenance";

/// A statement with its signature, which has not been checked if it was read from a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Envelope", into = "Envelope")]
pub struct SignedStatement {
    pub(crate) statement: Vec<u8>,
    pub(crate) signature: Vec<u8>,
    key_fingerprint: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload_type: String,
    payload: String,
    signatures: [EnvelopeSignature; 1],
}

#[derive(Serialize, Deserialize)]
struct EnvelopeSignature {
    #[serde(default)]
    keyid: String,
    sig: String,
}

impl SignedStatement {
    /// States that the commit of `tree` on `parent` has this `origin`.
    pub fn new(
        origin: &Origin,
        tree: &str,
        parent: Option<&str>,
        key: &SigningKey,
    ) -> io::Result<Self> {
        let statement = serde_json::to_vec(&origin.statement(tree, parent))?;
        let signature = key.sign(STATEMENT_NAMESPACE, &signed_bytes(&statement))?.into_bytes();
        Ok(Self { statement, signature, key_fingerprint: key.fingerprint() })
    }

    /// The statement's digest, as the commit's trailer has it.
    pub fn digest(&self) -> String {
        format!("sha256:{}", hex::encode(Sha256::digest(&self.statement)))
    }
}

/// What the signature is over. DSSE calls it the pre-authentication encoding.
pub(crate) fn signed_bytes(statement: &[u8]) -> Vec<u8> {
    let head = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), statement.len());
    [head.as_bytes(), statement].concat()
}

impl From<SignedStatement> for Envelope {
    fn from(signed: SignedStatement) -> Self {
        let sig = BASE64.encode(signed.signature);
        Self {
            payload_type: PAYLOAD_TYPE.to_owned(),
            payload: BASE64.encode(signed.statement),
            signatures: [EnvelopeSignature { keyid: signed.key_fingerprint, sig }],
        }
    }
}

impl TryFrom<Envelope> for SignedStatement {
    type Error = String;

    fn try_from(envelope: Envelope) -> Result<Self, String> {
        let Envelope { payload_type, payload, signatures: [signature] } = envelope;
        if payload_type != PAYLOAD_TYPE {
            return Err(format!("its payloadType is not {PAYLOAD_TYPE}"));
        }
        let decode = |name, text: &str| {
            BASE64.decode(text).map_err(|error| format!("its {name} is not base64: {error}"))
        };
        Ok(Self {
            statement: decode("payload", &payload)?,
            signature: decode("sig", &signature.sig)?,
            key_fingerprint: signature.keyid,
        })
    }
}

//! Why something that a registry offers as a signature does not count.

/// Why a document is no signature of an image. The variants are ordered by how near it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Mismatch {
    /// It is not in a format that cosign writes.
    #[error("what its registry holds as a signature is malformed")]
    Malformed,
    /// None of the keys made it, or it was changed afterwards.
    #[error("none of its signatures was made by a listed key")]
    OtherKey,
    /// One of the keys signed it, but it says something else about the image, as a scan's report does.
    #[error("a listed key made an attestation for it, which is not a signature")]
    OtherClaim,
    /// One of the keys signed it, for another image.
    #[error("the signature by a listed key is for another digest")]
    OtherDigest,
}

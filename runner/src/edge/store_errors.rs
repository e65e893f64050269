//! Gives the state directory's errors their codes in the API.
//!
//! These are functions and not `From` implementations, because other crates define both types.
//! `sandstep --state-dir` gives the same errors the same codes, in `src/bin/sandstep/records.rs`.

use sandstep_protocol::{ApiError, ErrorCode};

use crate::store::{InvalidQuery, LookupError, StoreError};

pub fn from_store_error(error: &StoreError) -> ApiError {
    ApiError { retryable: error.is_retryable(), ..ApiError::new(ErrorCode::StorageFailed, error) }
}

pub fn from_lookup_error(error: &LookupError) -> ApiError {
    match error {
        LookupError::NoJob(_)
        | LookupError::NoArtifact(_)
        | LookupError::ArtifactExpired(_)
        | LookupError::NoKeptFile(_) => ApiError::new(ErrorCode::NotFound, error),
        LookupError::Store(cause) => from_store_error(cause),
    }
}

pub fn from_invalid_query(error: &InvalidQuery) -> ApiError {
    ApiError::new(ErrorCode::InvalidRequest, error)
}

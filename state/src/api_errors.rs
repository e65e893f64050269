//! Turns this crate's errors into the API's.

use sandstep_protocol::{ApiError, ErrorCode};

use crate::{InvalidQuery, LookupError, SavedStateError, StoreError};

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::from(&error)
    }
}

impl From<&StoreError> for ApiError {
    fn from(error: &StoreError) -> Self {
        Self { retryable: error.is_retryable(), ..Self::new(ErrorCode::StorageFailed, error) }
    }
}

impl From<LookupError> for ApiError {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Store(cause) => cause.into(),
            missing => Self::new(ErrorCode::NotFound, missing),
        }
    }
}

impl From<InvalidQuery> for ApiError {
    fn from(error: InvalidQuery) -> Self {
        Self::new(ErrorCode::InvalidRequest, error)
    }
}

impl From<SavedStateError> for ApiError {
    fn from(error: SavedStateError) -> Self {
        match error {
            SavedStateError::Store(cause) => cause.into(),
            SavedStateError::Lookup(cause) => cause.into(),
            SavedStateError::InvalidQuery(_) | SavedStateError::InvalidCacheName(_) => {
                Self::new(ErrorCode::InvalidRequest, error)
            }
            SavedStateError::UnknownConnection(_) => Self::new(ErrorCode::UnknownConnection, error),
            SavedStateError::Directory(_) => Self::new(ErrorCode::StorageFailed, error),
        }
    }
}

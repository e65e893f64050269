//! Part of the native backend.

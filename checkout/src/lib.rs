//! Mirrors, checkouts, finding changes, commit and push.

//! Makes libgit2 hand the pack that it downloads to an [`IncomingPack`], and not to its own indexer.
//!
//! libgit2's indexer holds whole files in memory to apply a delta, so the size of a committed file
//! would decide how much memory the runner uses. An `IncomingPack` streams them, within limits.
//!
//! libgit2 gives a pack to the first *backend* of the repository's object database that accepts
//! packs. The `git2` crate has no safe way to define a backend, so this file defines one through
//! libgit2's public header `git2/sys/odb_backend.h`, as `libgit2-sys` binds it.
//!
//! The unsafe code rests on two invariants:
//!
//! 1. A [`Backend`] is one heap allocation, which the object database owns and frees once, through
//!    [`free_backend`]. libgit2 calls the other callbacks only before that, and only with the
//!    backend's own pointers.
//! 2. [`Backend::state`] is null, or points to a local variable of a [`receive_into`] that is still
//!    running on this thread. The backend may outlive that call, so [`ClearStateOnDrop`] resets the
//!    pointer before the variable dies, even in a panic. No other thread can be using the database
//!    meanwhile, since the call borrows its `Repository`, which is not `Sync`.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::{io, ptr, slice};

use git2::{Binding, Repository};
use libgit2_sys::{
    GIT_ODB_BACKEND_VERSION, git_indexer_progress, git_indexer_progress_cb, git_odb,
    git_odb_add_backend, git_odb_backend, git_odb_writepack,
};

use crate::objects::IncomingPack;

/// Higher than the priority of libgit2's own backends, so that ours is asked first.
const PRIORITY: c_int = 1000;
const SUCCESS: c_int = 0;
const FAILURE: c_int = -1;

/// `Ok(Some(_))` while the pack arrives, `Ok(None)` once it is finished, or the first error.
type PackState<'a> = RefCell<io::Result<Option<IncomingPack<'a>>>>;

/// A backend that does nothing but accept a pack.
#[repr(C)]
struct Backend {
    /// This must come first: libgit2's pointer to it is also a pointer to the whole `Backend`.
    backend: git_odb_backend,
    writer: git_odb_writepack,
    /// A [`PackState`], or null. See invariant 2.
    state: *const c_void,
}

struct ClearStateOnDrop(*mut Backend);

impl Drop for ClearStateOnDrop {
    fn drop(&mut self) {
        // SAFETY: `receive_into` drops this before its handle on the database, so the database has
        // not freed the backend yet. No callback is running, so nothing else refers to the field.
        unsafe { (*self.0).state = ptr::null() };
    }
}

/// Runs `download`, during which a pack that libgit2 fetches for `repo` goes to `pack`. If `pack`
/// fails, its error is returned in place of the download's result, which would say less.
pub(super) fn receive_into<T>(
    pack: IncomingPack<'_>,
    repo: &Repository,
    download: impl FnOnce() -> T,
) -> io::Result<T> {
    let database = repo.odb().map_err(io::Error::other)?;
    let state: PackState<'_> = RefCell::new(Ok(Some(pack)));
    let backend = Box::into_raw(Box::new(Backend {
        backend: git_odb_backend {
            version: GIT_ODB_BACKEND_VERSION,
            writepack: Some(start_pack),
            free: Some(free_backend),
            // SAFETY: every field is a number, a raw pointer or an `Option` of a function, and zero
            // is valid for each. libgit2 skips the operations whose function is null.
            ..unsafe { std::mem::zeroed() }
        },
        writer: git_odb_writepack {
            backend: ptr::null_mut(),
            append: Some(append_to_pack),
            commit: Some(finish_pack),
            free: Some(free_writer),
        },
        state: ptr::from_ref(&state).cast(),
    }));
    // SAFETY: `database` is open, and a `Backend` starts with a `git_odb_backend`. The database owns
    // the backend only if this succeeds, which establishes invariant 1.
    if unsafe { git_odb_add_backend(database.raw(), backend.cast(), PRIORITY) } < 0 {
        free_backend(backend.cast());
        return Err(io::Error::other("libgit2 does not take the runner's backend"));
    }
    let clear_state = ClearStateOnDrop(backend);
    let downloaded = download();
    drop(clear_state);
    state.into_inner()?;
    Ok(downloaded)
}

extern "C" fn start_pack(
    writer_out: *mut *mut git_odb_writepack,
    backend: *mut git_odb_backend,
    _database: *mut git_odb,
    _progress_callback: git_indexer_progress_cb,
    _progress_payload: *mut c_void,
) -> c_int {
    let whole_backend = backend.cast::<Backend>();
    // SAFETY: by invariant 1, `backend` points to a live `Backend`. libgit2 passes the address of a
    // variable of its own as `writer_out`.
    unsafe {
        (*whole_backend).writer.backend = backend;
        writer_out.write(&raw mut (*whole_backend).writer);
    }
    SUCCESS
}

extern "C" fn append_to_pack(
    writer: *mut git_odb_writepack,
    data: *const c_void,
    length: usize,
    _progress: *mut git_indexer_progress,
) -> c_int {
    // With no bytes `data` may be null, which a slice's pointer may not be.
    if length == 0 {
        return SUCCESS;
    }
    // SAFETY: `data` points to `length` received bytes, which libgit2 keeps unchanged until we return.
    let bytes = unsafe { slice::from_raw_parts(data.cast::<u8>(), length) };
    update_pack(writer, |mut pack| {
        pack.append(bytes)?;
        Ok(Some(pack))
    })
}

/// libgit2 moves the mirror's shallow boundary only if this succeeds.
extern "C" fn finish_pack(
    writer: *mut git_odb_writepack,
    _progress: *mut git_indexer_progress,
) -> c_int {
    update_pack(writer, |pack| {
        pack.finish()?;
        Ok(None)
    })
}

/// The writer is a part of its backend, so there is nothing to free.
extern "C" fn free_writer(_writer: *mut git_odb_writepack) {}

extern "C" fn free_backend(backend: *mut git_odb_backend) {
    // SAFETY: the pointer came from `Box::into_raw` in `receive_into`. By invariant 1, this is its
    // last use.
    drop(unsafe { Box::from_raw(backend.cast::<Backend>()) });
}

/// Applies `update` to the unfinished pack, and keeps its result as the new [`PackState`].
fn update_pack(
    writer: *mut git_odb_writepack,
    update: impl for<'a> FnOnce(IncomingPack<'a>) -> io::Result<Option<IncomingPack<'a>>>,
) -> c_int {
    // SAFETY: by invariant 1, `writer` is the one that `start_pack` gave out, and points back to its
    // live `Backend`. By invariant 2, `state` is null or valid. The cast makes up the pack's
    // lifetime, but `update` must accept any lifetime, so it can put nothing shorter-lived there.
    let state = unsafe {
        let backend = (*writer).backend.cast::<Backend>();
        (*backend).state.cast::<PackState<'_>>().as_ref()
    };
    let Some(state) = state else { return FAILURE };
    let mut state = state.borrow_mut();
    let Ok(unfinished) = state.as_mut() else { return FAILURE };
    let Some(pack) = unfinished.take() else { return FAILURE };
    *state = update(pack);
    if state.is_ok() { SUCCESS } else { FAILURE }
}

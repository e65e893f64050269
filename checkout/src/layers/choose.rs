//! Choosing the stack that a new layer is put over.
//!
//! Any stack of the same connection and owner gives the right files. The choice decides only how
//! much has to be written.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::limits::MAX_STACK_DEPTH;
use crate::mirror::History;
use crate::worktree::Layer;

/// Flattening keeps a layer that is more than this many times as large as all those above it.
const KEEP_RATIO: u64 = 2;

/// The stack that is likely to differ least from the tip of `history`, and has room for a layer:
/// that of the nearest ancestor, or else the newest one.
pub(super) fn nearest(stacks: Vec<Arc<Layer>>, history: &History) -> Option<Arc<Layer>> {
    let with_room = stacks.into_iter().filter(|stack| stack.depth() < MAX_STACK_DEPTH);
    with_room.min_by_key(|stack| {
        let distance = stack.commit.and_then(|commit| history.distance(commit));
        (distance.unwrap_or(i32::MAX), Reverse(stack.written_at))
    })
}

/// The part of the stack `top` that flattening leaves alone. One new layer replaces the rest.
///
/// A layer is rewritten only once those above it have grown to a good part of its size. So a large
/// bottom layer stays, and over time flattening writes a small multiple of what commits change.
pub(super) fn kept_by_flattening(top: &Arc<Layer>) -> Option<Arc<Layer>> {
    let mut bytes_above = 0;
    for layer in top.stack() {
        let leaves_room = layer.depth() <= MAX_STACK_DEPTH / 2;
        if leaves_room && layer.cost.content_bytes > KEEP_RATIO * bytes_above {
            return Some(layer.clone());
        }
        bytes_above += layer.cost.content_bytes;
    }
    None
}

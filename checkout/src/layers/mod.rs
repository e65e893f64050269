//! The lower layers of checkouts that are overlays: which to write, to share and to keep.
//!
//! Steps on the same commit share one stack of layers. A new commit gets a thin layer over the
//! stack of a nearby commit, and a stack that has grown too deep is flattened in the background.
//! Steps reach a layer only through an overlay, which never writes to it.
//!
//! - `supply` finds or writes the stack for a request, and starts the flattening.
//! - `choose` decides which stack a new layer is put over.
//! - `inventory` keeps stacks for later steps, within the limits on disk and memory.

mod choose;
mod inventory;
mod supply;

pub(crate) use self::supply::{LayerRequest, Layers};

//! What a checkout lacks, which the step's answer reports.

use bstr::ByteSlice;

use super::listing::{Entry, Listing};

/// Paths whose real content is not in a checkout.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LeftOut {
    /// Submodules, which are empty directories.
    pub submodules: Vec<String>,
    /// Git LFS files, which are pointers.
    pub lfs: Vec<String>,
}

impl LeftOut {
    pub(crate) fn find(root: &Listing) -> Self {
        let mut left_out = Self::default();
        left_out.add_repository(b"", root);
        left_out
    }

    fn add_repository(&mut self, dir: &[u8], root: &Listing) {
        root.for_each_leaf(dir, &Entry::has_left_out, &mut |path, entry| {
            let paths = match entry {
                Entry::Submodule { files: Some(files), .. } => {
                    return self.add_repository(path, files);
                }
                Entry::Submodule { files: None, .. } => &mut self.submodules,
                Entry::Blob(_) | Entry::Dir(_) => &mut self.lfs,
            };
            paths.push(path.to_str_lossy().into_owned());
        });
    }
}

//! What the audit log keeps of the paths that a job changed. The step chose their names and number.

use crate::secrets::Mask;

const MAX_LISTED_PATHS: usize = 200;
const MAX_PATH_BYTES: usize = 256;

#[derive(Clone, Default)]
pub struct ChangedPaths {
    pub listed: Vec<String>,
    pub count: usize,
}

impl ChangedPaths {
    pub fn of(paths: &[String], mask: &Mask) -> Self {
        let mut listed = Vec::new();
        for path in paths.iter().take(MAX_LISTED_PATHS) {
            // The mask comes first, since it would miss a secret that was cut.
            let path = mask.text(path);
            let (kept, rest) = path.split_at(path.floor_char_boundary(MAX_PATH_BYTES));
            listed.push(if rest.is_empty() { kept.to_owned() } else { format!("{kept}…") });
        }
        Self { listed, count: paths.len() }
    }
}

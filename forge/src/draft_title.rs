//! GitLab and Gitea keep the draft state in the title, as a prefix.

use serde_json::Value;

/// The prefixes that make a draft on one forge, in any case. The first is the one that we write.
pub(crate) struct DraftPrefixes(pub(crate) &'static [&'static str]);

impl DraftPrefixes {
    /// The title that gives this state, whatever prefix `title` came with.
    pub(crate) fn title(&self, title: &str, is_draft: bool) -> String {
        let mut plain = title.trim();
        while let Some(rest) = self.strip(plain) {
            plain = rest.trim_start();
        }
        match (is_draft, plain) {
            (true, _) => format!("{} {plain}", self.0[0]).trim_end().to_owned(),
            // A title cannot be empty. In quotes, the prefix is only text.
            (false, "") => format!("\"{}\"", title.trim()),
            (false, _) => plain.to_owned(),
        }
    }

    /// Whether `pull` is a draft. Older servers show that only in the title.
    pub(crate) fn is_draft(&self, pull: &Value) -> bool {
        pull["draft"] == true || pull["title"].as_str().and_then(|t| self.strip(t)).is_some()
    }

    fn strip<'a>(&self, title: &'a str) -> Option<&'a str> {
        self.0.iter().find_map(|prefix| {
            let (start, rest) = title.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some(rest)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_title_gets_the_state_that_was_asked_for() {
        let prefixes = DraftPrefixes(&["WIP:", "[WIP]"]);
        let pieces = ["WIP:", "wip:", "[Wip]", " ", "é", "WI", "fix"];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let text: String = (0..random.usize(1..5)).map(|_| pieces[random.usize(..7)]).collect();
            let is_draft = random.bool();
            let title = prefixes.title(&text, is_draft);
            assert_eq!(prefixes.strip(title.trim()).is_some(), is_draft, "{text:?}");
            assert!(!title.is_empty() && title.contains("fix") == text.contains("fix"));
        }
    }
}

//! OpenSSH's pattern lists, as ssh_config(5) describes them under "PATTERNS".

/// Whether `text` matches a pattern of the list, and none that starts with `!`.
pub(crate) fn list_matches(list: &str, text: &str) -> bool {
    let mut is_matched = false;
    for pattern in list.split(',') {
        match pattern.strip_prefix('!') {
            Some(excluded) if matches(excluded, text) => return false,
            Some(_) => {}
            None => is_matched |= matches(pattern, text),
        }
    }
    is_matched
}

/// `*` stands for any bytes, and `?` for one. The time is at most the product of the two lengths.
fn matches(pattern: &str, text: &str) -> bool {
    // For each length, whether the pattern so far matches that much of the text.
    let mut fits = vec![false; text.len() + 1];
    fits[0] = true;
    for wanted in pattern.bytes() {
        if wanted == b'*' {
            for length in 1..fits.len() {
                fits[length] |= fits[length - 1];
            }
            continue;
        }
        for (position, byte) in text.bytes().enumerate().rev() {
            fits[position + 1] = fits[position] && (wanted == b'?' || wanted == byte);
        }
        fits[0] = false;
    }
    fits[text.len()]
}

//! Makes the text in a forge's answer safe to show and to store. All of it is treated as hostile.

use sandstep_policy::{Secret, encodings_of};
use serde_json::Value;
use url::Url;

const MAX_MESSAGE_CHARS: usize = 300;
const MAX_URL_BYTES: usize = 2048;

/// What the body of an error says, on one bounded line and without the token.
pub(crate) fn error_message(body: &[u8], token: &Secret) -> String {
    let mut parts = Vec::new();
    if let Ok(json) = serde_json::from_slice::<Value>(body) {
        for key in ["message", "error", "error_description", "errors"] {
            collect_texts(&json[key], &mut parts);
        }
    }
    if parts.is_empty() {
        return one_line(&String::from_utf8_lossy(body), token);
    }
    one_line(&parts.join(": "), token)
}

/// The forges nest their reasons in lists and objects. The JSON parser bounds the depth.
fn collect_texts(value: &Value, parts: &mut Vec<String>) {
    match value {
        Value::String(text) => parts.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_texts(item, parts)),
        Value::Object(members) => match members.get("message") {
            Some(message) => collect_texts(message, parts),
            None => parts.push(value.to_string()),
        },
        _ => {}
    }
}

/// `text` on one bounded line of visible characters, without the token.
pub(crate) fn one_line(text: &str, token: &Secret) -> String {
    // Mask first: the cut could leave a part of the token that no longer matches.
    let masked = mask(text, token);
    let words = masked.split(is_invisible).filter(|word| !word.is_empty());
    let mut characters = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let mut line: String = characters.by_ref().take(MAX_MESSAGE_CHARS).collect();
    if characters.next().is_some() {
        line.push('…');
    }
    if line.is_empty() { "no reason given".to_owned() } else { line }
}

fn mask(text: &str, token: &Secret) -> String {
    let mut masked = text.to_owned();
    for encoding in encodings_of(token.expose()).iter().filter(|bytes| !bytes.is_empty()) {
        masked = masked.replace(String::from_utf8_lossy(encoding).as_ref(), "***");
    }
    masked
}

/// White space, control characters, and the marks that hide or reorder text.
fn is_invisible(c: char) -> bool {
    let is_format_mark = matches!(
        c,
        '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
    );
    c.is_whitespace() || c.is_control() || is_format_mark
}

/// The address of a web page in ASCII, if `text` is one that may be shown to a caller.
pub(crate) fn page_url(text: &str, token: &Secret) -> Option<String> {
    if text.len() > MAX_URL_BYTES || text.contains(is_invisible) || mask(text, token) != text {
        return None;
    }
    let url = Url::parse(text).ok()?;
    let is_web = matches!(url.scheme(), "http" | "https");
    let has_login = !url.username().is_empty() || url.password().is_some();
    (is_web && !has_login && url.as_str().len() <= MAX_URL_BYTES).then(|| url.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "token-5f1c9a77";

    fn random_text(random: &mut fastrand::Rng) -> String {
        let pieces = [TOKEN, "\n", "\x1b[2J", "\u{202e}", "é", " ", "\"", "word", "/", "@", "%"];
        (0..random.usize(..200)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    }

    #[test]
    fn any_error_becomes_one_bounded_line_without_the_token() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text = random_text(&mut random);
            let json = serde_json::json!({"errors": [{"field": text}, text]}).to_string();
            for body in [&text, &json] {
                let line = error_message(body.as_bytes(), &Secret::new(TOKEN));
                assert!(line.chars().count() <= MAX_MESSAGE_CHARS + 1);
                assert!(!line.contains("token-"), "{line}");
                assert!(!line.contains(|c| c != ' ' && is_invisible(c)), "{line:?}");
            }
        }
    }

    #[test]
    fn only_a_plain_web_address_is_a_page_url() {
        let token = Secret::new(TOKEN);
        let good = "https://git.example.com/a/b/pull/1";
        assert_eq!(page_url(good, &token).as_deref(), Some(good));
        let long = format!("{good}{}", "1".repeat(MAX_URL_BYTES));
        for bad in ["javascript:x", "/pull/1", "https://a:b@example.com/", "http://a/\nb", &long] {
            assert_eq!(page_url(bad, &token), None, "{bad}");
        }
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let tail: String = random_text(&mut random).chars().take(16).collect();
            if let Some(url) = page_url(&format!("https://example.com/{tail}"), &token) {
                assert!(url.bytes().all(|byte| byte.is_ascii_graphic()) && !url.contains(TOKEN));
            }
        }
    }
}

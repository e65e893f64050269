use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::value::KeyValue;

const PLACEHOLDER: &str = "sandstep_0123";

fn basic(login: &str) -> String {
    format!("Basic {}", STANDARD.encode(login))
}

fn with_key(value: &str) -> Option<String> {
    Some(KeyValue::parse(value, PLACEHOLDER)?.filled("KEY"))
}

#[test]
fn placeholder_is_found_alone_after_a_scheme_and_in_a_login() {
    for prefix in ["", "Bearer ", "token ", "Basic ", "Token token=", "DeepL-Auth-Key "] {
        assert_eq!(with_key(&format!("{prefix}{PLACEHOLDER}")), Some(format!("{prefix}KEY")));
    }
    for login in ["me@example.com:_", ":_", "_:", "_:X", "_:x-oauth-basic"] {
        let sent = basic(&login.replace('_', PLACEHOLDER)).replace("Basic", "basic");
        assert_eq!(with_key(&sent), Some(basic(&login.replace('_', "KEY"))));
    }
}

#[test]
fn value_that_has_room_for_a_second_key_is_not_taken_for_a_placeholder() {
    for value in
        ["Bearer _x", "Bearer _, theirs", "Bearer their1key _", "Bearer theirs,_", "_ _", ""]
    {
        assert_eq!(with_key(&value.replace('_', PLACEHOLDER)), None, "{value}");
    }
    for login in ["_:theirs", "me:_x", "me:a:_", "_"] {
        assert_eq!(with_key(&basic(&login.replace('_', PLACEHOLDER))), None, "{login}");
    }
}

#[test]
fn filling_the_placeholder_back_in_gives_the_value_that_was_parsed() {
    let pieces = [PLACEHOLDER, PLACEHOLDER, ":", "x", " ", "é", "=", "Bearer"];
    let mut random = fastrand::Rng::with_seed(17);
    let mut accepted = 0;
    for _ in 0..5000 {
        let text: String = (0..random.usize(..5)).filter_map(|_| random.choice(pieces)).collect();
        for value in [basic(&text), text] {
            if let Some(parsed) = KeyValue::parse(&value, PLACEHOLDER) {
                assert_eq!(parsed.filled(PLACEHOLDER), value);
                accepted += 1;
            }
        }
    }
    assert!(accepted > 200, "{accepted}");
}

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sandstep_policy::Secret;

use super::*;

const KEY: &str = "sk-Live-0123456789abcdef";
const PLACEHOLDER: &str = "sandstep_placeholder";

fn replacer_of(key: &str) -> Arc<Replacer> {
    let replacement = Replacement::Key { key: Secret::new(key), placeholder: PLACEHOLDER.into() };
    Arc::new(Replacer::new(vec![replacement]).unwrap())
}

fn replaced(key: &str, text: &str) -> String {
    String::from_utf8(replacer_of(key).replace(text.to_owned().into()).into()).unwrap()
}

#[test]
fn key_is_replaced_in_its_common_encodings() {
    assert_eq!(replaced(KEY, &format!("a{KEY}{KEY} b")), format!("a{PLACEHOLDER}{PLACEHOLDER} b"));
    assert_eq!(replaced(KEY, &KEY.to_lowercase()), PLACEHOLDER);
    assert_eq!(replaced(KEY, &KEY[1..]), KEY[1..]);
    for lead in ["", "a", "ab"] {
        let encoded = STANDARD.encode(format!("{lead}{KEY}"));
        assert!(!replaced(KEY, &encoded).contains(&encoded[8..20]), "{lead}");
    }
    let key = "FirstLongPart+SecondLongPart/x==";
    for escaped in [
        r"FirstLongPart\u002BSecondLongPart\/x\u003d\u003d",
        "FirstLongPart%2bSecondLongPart/x%3D=",
    ] {
        assert!(!replaced(key, escaped).contains("LongPart"), "{escaped}");
    }
}

#[test]
fn key_with_punctuation_is_replaced_as_common_encoders_write_it() {
    for written in [
        r"abc+def\/ghi=",
        r"abc+def/ghi\u003d",
        r"abc\u002Bdef/ghi=",
        "abc%2Bdef/ghi%3D",
        "abc%2bdef%2fghi%3d",
    ] {
        assert_eq!(replaced("abc+def/ghi=", written), PLACEHOLDER, "{written}");
    }
}

#[test]
fn echo_of_a_basic_login_is_replaced_in_the_encodings_of_its_base64() {
    for user in ["a", "ab", "abc"] {
        let header = format!("Basic {}", STANDARD.encode(format!("{user}:{KEY}")));
        for echo in [STANDARD.encode(&header), STANDARD.encode(&header[1..]), header.to_uppercase()]
        {
            let middle = &echo[echo.len() / 2..][..10];
            assert!(!replaced(KEY, &echo).contains(middle), "{echo}");
        }
    }
}

#[test]
fn stream_gives_the_same_result_wherever_it_is_split() {
    let long_word = "w".repeat(MIN_HOLD_BYTES - 5);
    let encoded = STANDARD.encode(KEY);
    let pieces = [KEY, &KEY[..9], &KEY[9..], &encoded, &long_word, " ", "\n", "s", "é"];
    let replacer = replacer_of(KEY);
    let mut random = fastrand::Rng::with_seed(17);
    for _ in 0..500 {
        let text: String = (0..random.usize(..12)).filter_map(|_| random.choice(pieces)).collect();
        let mut rest = Bytes::from(text.clone());
        let expected = replacer.replace(rest.clone());
        assert!(!String::from_utf8_lossy(&expected).contains(KEY));

        let mut scrubber = Scrubber::new(Arc::clone(&replacer));
        let mut output = Vec::new();
        let max_read = [3, 40, 2000][random.usize(..3)];
        while !rest.is_empty() {
            output.extend(scrubber.push(rest.split_to(random.usize(..=max_read.min(rest.len())))));
            assert!(scrubber.held.len() <= MIN_HOLD_BYTES);
        }
        output.extend(scrubber.finish());
        assert_eq!(output, expected, "{text}");
    }
}

#[test]
fn what_is_held_back_says_nothing_about_the_key() {
    let passed_on = |key, text: &str| Scrubber::new(replacer_of(key)).push(text.to_owned().into());
    let long_word = "w".repeat(3000);
    for length in 0..KEY.len() {
        for lead in ["guess: ", &long_word] {
            let guess = format!("{lead}{}", &KEY[..length]);
            assert_eq!(passed_on(KEY, &guess), passed_on("another-key", &guess));
        }
    }
    assert_eq!(passed_on(KEY, "data: sk-\n\n"), "data: sk-\n\n");
}

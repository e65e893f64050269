//! The text of egress entries, ranges and names.

use fastrand::Rng;
use sandstep_policy::{AddressRange, EgressEntry, HostName};

use crate::{assert_mentions, parse};

fn jumble(rng: &mut Rng, pieces: &str) -> String {
    let pieces: Vec<_> = pieces.split('|').collect();
    (0..rng.usize(1..=4)).map(|_| *rng.choice(&pieces).unwrap()).collect()
}

#[test]
fn entries_read_back_the_same() {
    let pieces =
        "a|B.c|é|ß|。|xn--|.|*.|*|:|:443|:0|/|/8|/128|10.0.0.0|1|0x|::|[|]|[::1]|fc00::|@|\0";
    let mut rng = Rng::with_seed(6);
    let mut valid = 0;
    for _ in 0..50_000 {
        let text = jumble(&mut rng, pieces);
        if let Ok(range) = AddressRange::parse(&text) {
            assert_eq!(AddressRange::parse(&range.to_string()), Ok(range), "{text:?}");
        }
        let Ok(entry) = EgressEntry::parse(&text) else { continue };
        valid += 1;
        assert!(entry.to_string().bytes().all(|byte| byte.is_ascii_graphic()), "{text:?}");
        assert_eq!(entry.to_string().parse(), Ok(entry), "{text:?}");
    }
    assert!(valid > 2000, "the sample is lopsided: {valid}");
}

#[test]
fn wire_name_has_one_reading() {
    let mut rng = Rng::with_seed(7);
    let mut valid = 0;
    for _ in 0..20_000 {
        let labels = [(); 2].map(|()| jumble(&mut rng, "a|B|c|d|-|_|1|0x|.|\0|ａ|[|\\|%2e"));
        let Some(name) = HostName::from_labels(labels.iter().map(String::as_bytes)) else {
            continue;
        };
        valid += 1;
        assert!(name.as_str().split('.').eq(labels.iter().map(|l| l.to_ascii_lowercase())));
        let url = url::Host::parse(name.as_str());
        assert_eq!(url, Ok(url::Host::Domain(name.to_string())), "{labels:?}");
    }
    assert!(valid > 500, "the sample is lopsided: {valid}");
}

#[test]
fn entries_have_one_spelling() {
    for (text, shown) in [
        ("Example.COM.:443", "example.com:443"),
        ("*.Bücher.example", "*.xn--bcher-kva.example"),
        ("10.0.0.1/32:22", "10.0.0.1:22"),
        ("[2001:DB8::1]", "2001:db8::1"),
        ("2001:db8::1:443", "2001:db8::1:443"),
        ("2001:db8::/32:443", "[2001:db8::/32]:443"),
        ("[2001:db8::]/32:443", "[2001:db8::/32]:443"),
    ] {
        assert_eq!(EgressEntry::parse(text).unwrap().to_string(), shown);
    }
}

#[test]
fn bad_entry_shows_the_right_form() {
    for (text, form) in [
        ("https://example.com/simple/", "as in \"example.com\""),
        ("http://me:secret@example.com:8080", "as in \"example.com:8080\""),
        ("example.com/path", "as in \"example.com\""),
        ("*", "egress = []"),
        ("*:443", "egress = []"),
        ("*example.com", "\"*.example.com\""),
        (".example.com", "\"*.example.com\""),
        ("a.*.example.com", "\"*.example.com\""),
        ("a.example, b.example", "string of its own"),
        ("example.com:80-90", "1 to 65535"),
        ("example.com:0", "1 to 65535"),
        ("[example.com]", "letters, digits"),
        ("a..example", "parts of 1 to 63"),
        ("", "parts of 1 to 63"),
        ("127.1", "write an address"),
        ("010.0.0.0/8", "write an address"),
        ("10.0.0.0/33", "write an address"),
        ("10.20.1.5/24", "\"10.20.1.0/24\""),
        ("::ffff:10.0.0.1", "write it as IPv4"),
    ] {
        let error = parse(&format!("[teams.web]\negress = ['{text}']")).unwrap_err().to_string();
        assert_mentions(&error, &["line 3", form]);
        assert!(!error.contains("secret"));
    }
    let error = |setting| parse(&format!("[teams.web]\n{setting}")).unwrap_err();
    assert_mentions(error("egress_mode = 'warn'"), &["line 3", "\"audit\""]);
    assert_mentions(error("private_ranges = ['a.example']"), &["line 3", "\"10.0.0.0/8\""]);
    assert!(EgressEntry::parse(&"a".repeat(1 << 20)).unwrap_err().to_string().len() < 400);
}

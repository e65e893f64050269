//! Signatures by the real `ssh-keygen`, against lists as people write them.

use std::fs::{self, File};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::tz::{self, TimeZone};
use openssl::bn::BigNumContext;
use openssl::ec::{EcGroup, EcKey, PointConversionForm};
use openssl::ecdsa::EcdsaSig;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::sha::{sha256, sha512};
use sandstep_approval::{Approvers, Claim, PatchToPush, Refusal, SignatureError};
use sandstep_testkit::Approver;

const NOW: &str = "2030-06-15T12:00:00Z";

fn claim(branch: &str) -> Claim {
    Claim::push(PatchToPush { job_id: "j", patch_sha256: "ab", connection: "site", branch })
}

fn signed(by: &Approver) -> String {
    by.approve_push("j", "ab", "site", "work")
}

fn list(text: &str) -> Approvers {
    Approvers::parse(text, None).expect("a valid list")
}

fn signer(list: &Approvers, claim: &Claim, signature: &str) -> Result<String, Refusal> {
    let now: Timestamp = NOW.parse().expect("a time");
    list.verify(claim, signature, now).map(|approver| approver.name)
}

fn ssh_keygen_accepts(list: &str, signature: &str) -> bool {
    let scratch = Approver::new("scratch");
    let file = |name: &str, content: &str| {
        let path = scratch.key_file().with_file_name(name);
        fs::write(&path, content).expect("write a file");
        path
    };
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-Y", "verify", "-n", "sandstep-push", "-I", "ana"]);
    keygen.arg("-Overify-time=20300615120000Z");
    keygen.arg("-f").arg(file("list", list)).arg("-s").arg(file("signature", signature));
    keygen.stdin(File::open(file("text", &claim("work").text)).expect("open the text"));
    keygen.output().expect("run ssh-keygen").status.success()
}

#[test]
fn every_kind_of_key_signs_one_text_for_one_purpose() {
    let kinds = ["ed25519 256", "ecdsa 256", "ecdsa 384", "ecdsa 521", "rsa 2048"];
    for (kind, bits) in kinds.iter().filter_map(|kind| kind.split_once(' ')) {
        let ana = Approver::with_key("ana", &["-t", kind, "-b", bits]);
        let list = list(&ana.line());
        let work = claim("work");
        assert_eq!(signer(&list, &work, &signed(&ana)).unwrap(), "ana", "{kind}");
        let elsewhere = signer(&list, &claim("main"), &signed(&ana));
        assert_eq!(elsewhere, Err(SignatureError::Mismatch.into()), "{kind}");
        let for_git = signer(&list, &work, &ana.sign("git", &work.text)).unwrap_err();
        assert!(for_git.to_string().contains("-n sandstep-push"), "{for_git}");
        let stranger = signer(&list, &work, &signed(&Approver::new("ana")));
        assert!(matches!(stranger, Err(Refusal::UnknownKey(_))), "{stranger:?}");
    }
}

/// SSH's encoding of strings: each after its length.
fn strings(parts: &[&[u8]]) -> Vec<u8> {
    let encode = |part: &&[u8]| [&(part.len() as u32).to_be_bytes()[..], part].concat();
    parts.iter().flat_map(encode).collect()
}

fn armoured(bytes: &[u8]) -> String {
    let base64 = BASE64_STANDARD.encode(bytes);
    format!("-----BEGIN SSH SIGNATURE-----\n{base64}\n-----END SSH SIGNATURE-----\n")
}

/// A list's line and a signature, as a security key with this public part would give them.
fn by_security_key(kind: &str, public: &[&[u8]], sign: impl Fn(&[u8]) -> Vec<u8>) -> [String; 2] {
    let key = [strings(&[kind.as_bytes()]), strings(public), strings(&[b"ssh:"])].concat();
    let purpose = strings(&[b"sandstep-push", b"", b"sha512"]);
    let text_hash = strings(&[&sha512(claim("work").text.as_bytes())]);
    let data = [&b"SSHSIG"[..], &purpose, &text_hash].concat();
    let flags_and_counter = [1, 0, 0, 0, 7];
    let plain = sign(&[&sha256(b"ssh:")[..], &flags_and_counter, &sha256(&data)].concat());
    let signature = [&strings(&[kind.as_bytes(), &plain])[..], &flags_and_counter].concat();
    let whole =
        [&b"SSHSIG\0\0\0\x01"[..], &strings(&[&key]), &purpose, &strings(&[&signature])].concat();
    [format!("ana {kind} {}\n", BASE64_STANDARD.encode(key)), armoured(&whole)]
}

#[test]
fn a_security_keys_signature_counts_as_it_does_for_ssh_keygen() {
    let ed25519 = PKey::generate_ed25519().unwrap();
    let public = ed25519.raw_public_key().unwrap();
    let first = by_security_key("sk-ssh-ed25519@openssh.com", &[&public], |data| {
        let mut signer = openssl::sign::Signer::new_without_digest(&ed25519).unwrap();
        signer.sign_oneshot_to_vec(data).unwrap()
    });

    let group = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
    let ecdsa = EcKey::generate(&group).unwrap();
    let mut context = BigNumContext::new().unwrap();
    let form = PointConversionForm::UNCOMPRESSED;
    let point = ecdsa.public_key().to_bytes(&group, form, &mut context).unwrap();
    let kind = "sk-ecdsa-sha2-nistp256@openssh.com";
    let second = by_security_key(kind, &[b"nistp256", &point], |data| {
        let signature = EcdsaSig::sign(&sha256(data), &ecdsa).unwrap();
        let [r, s] = [signature.r(), signature.s()]
            .map(|number| number.to_vec_padded(number.num_bits() / 8 + 1).unwrap());
        strings(&[&r, &s])
    });

    for [line, signature] in [first, second] {
        assert!(ssh_keygen_accepts(&line, &signature), "{line}");
        assert_eq!(signer(&list(&line), &claim("work"), &signature).unwrap(), "ana");
        assert!(signer(&list(&line), &claim("main"), &signature).is_err());
    }
}

#[test]
fn options_are_honoured_as_ssh_keygen_honours_them() {
    let ana = Approver::new("ana");
    let signature = signed(&ana);
    for (options, is_allowed) in [
        (r#"namespaces="sandstep-push""#, true),
        (r#"NameSpaces="git,sandstep-*""#, true),
        (r#"namespaces="s*p-pus?""#, true),
        (r#"namespaces="git""#, false),
        (r#"namespaces="sandstep""#, false),
        (r#"namespaces="*,!sandstep-push""#, false),
        (r#"namespaces="!git""#, false),
        (r#"valid-after="20300615120000Z""#, true),
        (r#"valid-after="20300615120001Z""#, false),
        (r#"valid-before="203006151200Z""#, true),
        (r#"valid-before="20300615Z""#, false),
        (r#"valid-after="20300101Z",valid-before="20310101Z",namespaces="*""#, true),
    ] {
        let line = format!("ana {options} {}\n", ana.public_key());
        let found = signer(&list(&line), &claim("work"), &signature);
        assert_eq!(found.is_ok(), is_allowed, "{options}: {found:?}");
        assert_eq!(ssh_keygen_accepts(&line, &signature), is_allowed, "{options}");
    }
}

#[test]
fn a_local_time_is_stored_in_utc() {
    let line = format!("ana valid-before=\"203006151300\" {}", Approver::new("a").public_key());
    let parsed = Approvers::parse(&line, Some(&TimeZone::fixed(tz::offset(2)))).unwrap();
    let stored = String::from(parsed.clone());
    assert!(stored.contains("valid-before=\"20300615110000Z\""), "{stored}");
    assert_eq!(list(&stored), parsed);
}

#[test]
fn what_cannot_be_honoured_is_refused_with_its_line() {
    let key = Approver::new("ana").public_key();
    let weak = Approver::with_key("ana", &["-t", "rsa", "-b", "1024"]);
    for (line, cause) in [
        (format!("ana cert-authority {key}"), "cert-authority is not supported"),
        (format!("*@example.com {key}"), "is a pattern"),
        (format!("ana,!bo {key}"), "is a pattern"),
        (format!("ana no-touch-required {key}"), "is not an option"),
        (format!("ana namespaces=git {key}"), "is not an option"),
        (format!("ana namespaces=\"a\",namespaces=\"b\" {key}"), "given twice"),
        (format!("ana namespaces=\"a {key}"), "not closed"),
        (format!("ana valid-before=\"2030-01-01\" {key}"), "is not a time"),
        (format!("ana valid-before=\"20301301Z\" {key}"), "is not a time"),
        (format!("ana valid-before=\"20300101\" {key}"), "in UTC"),
        (format!("ana valid-after=\"20300102Z\",valid-before=\"20300101Z\" {key}"), "not later"),
        (format!("a\u{1b}[2J {key}"), "printable"),
        (key.clone(), "expected a name and then a public key"),
        (weak.line(), "2,048 bits"),
    ] {
        let text = format!("# people\nbo {key}\n{line}");
        let error = Approvers::parse(&text, None).unwrap_err().to_string();
        assert!(error.starts_with("line 3: ") && error.contains(cause), "{line}: {error}");
    }
    assert!(Approvers::parse("# nobody\n", None).is_err());
}

#[test]
fn a_list_and_a_signature_that_an_editor_saved_still_work() {
    let ana = Approver::new("ana");
    let key = ana.public_key().replace(' ', " \t");
    let saved = format!("\u{feff}# people\r\n\r\n  \"Ana Diaz,ana\"\t {key} it's \"hers \r\n");
    let signature = signed(&ana);
    for pasted in [signature.replace('\n', "\r\n"), signature.replace('\n', " ")] {
        let now = NOW.parse().unwrap();
        let approver = list(&saved).verify(&claim("work"), &pasted, now).unwrap();
        assert_eq!(approver.name, "Ana Diaz");
        assert_eq!(approver.signature, signature);
    }
}

#[test]
fn neither_a_second_key_nor_a_second_name_makes_a_second_person() {
    let [one, two, three, four] = [(); 4].map(|()| Approver::new("any").public_key());
    let list = list(&format!(
        "ana,a@example.com {one}\nA@example.com {two}\nbo {three}\nrobert {three}\ncy {four}\n"
    ));
    assert!(list.may_be_one_person("ana", "A@example.com"));
    assert!(list.may_be_one_person("bo", "robert"));
    assert!(list.may_be_one_person("cy", "cy"));
    assert!(!list.may_be_one_person("ana", "bo"));
    assert!(!list.may_be_one_person("robert", "cy"));
}

#[test]
fn any_list_is_refused_or_means_the_same_once_it_is_stored() {
    let key = format!(" {}\n", Approver::new("ana").public_key());
    let pieces = [
        "ana",
        "é",
        " ",
        "\t",
        ",",
        "\"",
        "#",
        "*",
        "=",
        "\\",
        "\r",
        &key,
        &key,
        " namespaces=\"",
        "git\"",
        " valid-after=\"20300101Z\"",
        ",valid-before=\"203101011200Z\"",
    ];
    let mut random = fastrand::Rng::with_seed(21);
    let mut accepted = 0;
    for _ in 0..30_000 {
        let count = random.usize(1..8);
        let text: String = (0..count).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(parsed) = Approvers::parse(&text, None) {
            assert_eq!(
                Approvers::try_from(String::from(parsed.clone())).unwrap(),
                parsed,
                "{text}"
            );
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn no_altered_signature_counts_for_another_text() {
    let ana = Approver::with_key("ana", &["-t", "ecdsa"]);
    let list = list(&ana.line());
    let signature = signed(&ana);
    let base64: String = signature.lines().filter(|line| !line.starts_with('-')).collect();
    let original = BASE64_STANDARD.decode(base64).unwrap();
    assert!(signer(&list, &claim("work"), &armoured(&original)).is_ok());
    let mut random = fastrand::Rng::with_seed(21);
    for position in 0..original.len() {
        let mut altered = original.clone();
        altered[position] ^= random.u8(1..);
        assert!(signer(&list, &claim("main"), &armoured(&altered)).is_err());
        assert!(signer(&list, &claim("work"), &armoured(&original[..position])).is_err());
    }
}

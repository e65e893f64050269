use sandstep_policy::Secret;

use super::*;
use crate::scrub::Replacement;

const KEY: &[u8] = b"the-real-key";
const TEXT: u8 = 0x01;
const LAST: u8 = 0x80;
const PING: u8 = 0x89;

fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let length = match payload.len() {
        short @ ..126 => vec![short as u8],
        long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
    };
    [&[first_byte][..], &length, payload].concat()
}

/// The first byte and the payload of each frame that the step gets.
async fn scrubbed(frames: &[u8]) -> io::Result<Vec<(u8, Vec<u8>)>> {
    let key = Secret::new(String::from_utf8_lossy(KEY));
    let replacer = Replacer::new(vec![Replacement::Key { key, placeholder: "placeholder".into() }]);
    let mut output = Vec::new();
    scrub_frames(frames, &mut output, Arc::new(replacer.unwrap()), |_| Ok(())).await?;

    let mut rest = &output[..];
    let mut parsed = Vec::new();
    while let Some(&first_byte) = rest.first() {
        let (_, mut length) = read_header(&mut rest).await?.unwrap();
        let payload = rest.split_off(..std::mem::take(&mut length) as usize).unwrap();
        parsed.push((first_byte, payload.to_vec()));
    }
    Ok(parsed)
}

#[tokio::test]
async fn key_is_replaced_across_frames_and_in_control_frames() {
    let frames = [
        frame(TEXT, b"a the-re"),
        frame(PING, KEY),
        frame(LAST, b"al-key b"),
        frame(LAST | TEXT, b""),
    ];
    let expected =
        [(TEXT, "a "), (PING, "placeholder"), (LAST, "placeholder b"), (LAST | TEXT, "")];
    assert_eq!(scrubbed(&frames.concat()).await.unwrap(), expected.map(|(a, b)| (a, b.into())));
}

#[tokio::test]
async fn large_frame_is_passed_on_in_pieces() {
    let lead = vec![b' '; limits::BUFFER_BYTES - 5];
    let frames = scrubbed(&frame(LAST | TEXT, &[&lead, KEY].concat())).await.unwrap();
    assert_eq!(frames, [(TEXT, lead), (LAST, b"placeholder".into())]);
}

#[tokio::test]
async fn frame_that_could_hide_a_key_ends_the_connection() {
    const COMPRESSED: u8 = 0x40;
    let masked = [LAST | TEXT, 0x81, 1, 2, 3, 4, 5];
    for frames in [frame(LAST | TEXT | COMPRESSED, b"a"), masked.into(), frame(PING, &[0; 126])] {
        assert!(scrubbed(&frames).await.is_err(), "{frames:?}");
    }
}

//! Applying the text hunks of a stored patch to the very file that they were made from.

use std::io::BufRead;

use bstr::ByteSlice;

use super::lines::Lines;
use crate::error::CheckoutError;
use crate::limits::MAX_DIFFED_BYTES;

const MISFIT: CheckoutError = CheckoutError::DamagedPatch("a hunk does not fit its file");

/// Reads all the hunks of one file, and returns what they make of `old`.
pub(super) fn apply(lines: &mut Lines<impl BufRead>, old: &[u8]) -> Result<Vec<u8>, CheckoutError> {
    let old: Vec<&[u8]> = old.lines_with_terminator().collect();
    let mut new = Vec::new();
    // The number of old lines that have been copied or removed.
    let mut position = 0;
    while let Some(header) = lines.take("@@ ")? {
        let start = lines_before_hunk(&header).ok_or(MISFIT)?;
        new.extend(old.get(position..start).ok_or(MISFIT)?.concat());
        position = start;
        // No other line of a patch starts with one of these three signs and can come next.
        loop {
            if let Some(line) = take_line(lines, "+")? {
                new.extend(line);
            } else if let Some(line) = take_line(lines, "-")? {
                pass_old_line(&old, &mut position, &line)?;
            } else if let Some(line) = take_line(lines, " ")? {
                pass_old_line(&old, &mut position, &line)?;
                new.extend(line);
            } else {
                break;
            }
            if new.len() as u64 > MAX_DIFFED_BYTES {
                return Err(MISFIT);
            }
        }
    }
    new.extend(old[position..].concat());
    Ok(new)
}

/// Reads `-START,COUNT`. Lines count from 1, but an empty range names the line before it.
fn lines_before_hunk(header: &[u8]) -> Option<usize> {
    let (old_range, _) = header.to_str().ok()?.strip_prefix('-')?.split_once(' ')?;
    let (start, count) = old_range.split_once(',')?;
    let start: usize = start.parse().ok()?;
    if count == "0" { Some(start) } else { start.checked_sub(1) }
}

/// Takes a line of a hunk as its file has it: with a line break, unless a remark says otherwise.
fn take_line(
    lines: &mut Lines<impl BufRead>,
    sign: &str,
) -> Result<Option<Vec<u8>>, CheckoutError> {
    let Some(mut line) = lines.take(sign)? else { return Ok(None) };
    if lines.take("\\")?.is_none() {
        line.push(b'\n');
    }
    Ok(Some(line))
}

fn pass_old_line(old: &[&[u8]], position: &mut usize, line: &[u8]) -> Result<(), CheckoutError> {
    if old.get(*position) != Some(&line) {
        return Err(MISFIT);
    }
    *position += 1;
    Ok(())
}

#[cfg(test)]
mod tests {
    use sandstep_policy::SecretMatcher;

    use super::*;
    use crate::changes::patch::text::text_hunks;
    use crate::content::Content;

    #[test]
    fn hunks_turn_the_old_text_into_the_new_and_damaged_ones_never_panic() {
        let pieces = ["\n", "\n", "a\n", "b", "\r\n", "--- x\n", "+", "\\ ", "@@ ", "diff --git "];
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..2000 {
            let mut old: Vec<&str> = Vec::new();
            old.resize_with(random.usize(..40), || pieces[random.usize(..pieces.len())]);
            let mut new = old.clone();
            for _ in 0..random.usize(..4) {
                new.insert(random.usize(..=new.len()), pieces[random.usize(..pieces.len())]);
                new.remove(random.usize(..new.len()));
            }
            new.truncate(random.usize(..60));
            let [old, new] = [old, new].map(|text| text.concat().into_bytes());
            let [before, after] = [&old, &new].map(|text| Content::from_bytes(text.clone()));
            let mut hunks =
                text_hunks(&before, &after, &SecretMatcher::default()).unwrap().unwrap();

            let mut lines = Lines::new(&hunks[..]).unwrap();
            assert_eq!(apply(&mut lines, &old).unwrap().as_bstr(), new.as_bstr());
            assert!(lines.is_at_end());

            if let Some(byte) = random.choice(hunks.iter_mut()) {
                *byte = random.u8(..);
            }
            let _ = Lines::new(&hunks[..]).and_then(|mut lines| apply(&mut lines, &old));
        }
    }
}

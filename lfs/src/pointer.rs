//! A pointer: the text that is committed in place of a large file.

use std::io::{self, Read, Write};

use openssl::sha::Sha256;

/// A longer file is never a pointer.
pub const MAX_POINTER_BYTES: u64 = 1023;

/// The first line of a pointer. Git LFS writes the first of these, and still reads the others.
const VERSIONS: [&str; 3] = [
    "version https://git-lfs.github.com/spec/v1",
    "version https://hawser.github.com/spec/v1",
    "version http://git-media.io/v/2",
];
const BUFFER_BYTES: usize = 64 << 10;

/// The hash and the size of some content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer {
    hash: [u8; 32],
    size: u64,
}

impl Pointer {
    /// Reads a pointer, with either kind of line end. One that names an extension gives `None`, since
    /// its content is of no use without that program.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.next().filter(|version| VERSIONS.contains(version))?;
        let mut hash = [0; 32];
        hex::decode_to_slice(lines.next()?.strip_prefix("oid sha256:")?, &mut hash).ok()?;
        let size: i64 = lines.next()?.strip_prefix("size ")?.parse().ok()?;
        let size = size.try_into().ok()?;
        lines.next().is_none().then_some(Self { hash, size })
    }

    /// The pointer to all that `content` gives.
    pub fn of(mut content: impl Read) -> io::Result<Self> {
        let mut hashing = Hashing::default();
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            match content.read(&mut buffer)? {
                0 => return Ok(hashing.finish()),
                length => hashing.write_all(&buffer[..length])?,
            }
        }
    }

    /// The pointer as Git LFS writes it.
    pub fn text(&self) -> String {
        format!("{}\noid sha256:{}\nsize {}\n", VERSIONS[0], self.sha256(), self.size)
    }

    /// The content's hash, in lower-case hex.
    pub fn sha256(&self) -> String {
        hex::encode(self.hash)
    }

    /// The content's size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }
}

/// Makes the pointer to what is written to it.
#[derive(Default)]
pub(crate) struct Hashing {
    hasher: Sha256,
    size: u64,
}

impl Hashing {
    pub(crate) fn finish(self) -> Pointer {
        Pointer { hash: self.hasher.finish(), size: self.size }
    }
}

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_reads_back_however_it_was_saved_and_a_damaged_one_never_panics() {
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..500 {
            let content = vec![random.u8(..); random.usize(..300)];
            let pointer = Pointer::of(&content[..]).unwrap();
            let text = pointer.text();
            let upper_case = text.replace(&pointer.sha256(), &pointer.sha256().to_uppercase());
            let saved = [&text, &text.replace('\n', "\r\n"), text.trim_end(), &upper_case];
            for text in saved {
                assert_eq!(Pointer::parse(text.as_bytes()), Some(pointer));
            }
            let mut damaged = text.into_bytes();
            let position = random.usize(..damaged.len());
            damaged[position] = random.u8(..);
            if let Some(read) = Pointer::parse(&damaged) {
                assert_eq!(Pointer::parse(read.text().as_bytes()), Some(read));
            }
        }
    }

    #[test]
    fn a_path_a_negative_size_or_an_extension_is_no_pointer() {
        let pointer = Pointer::of(&b"abc"[..]).unwrap();
        let path = format!("{:/<64}", "../..");
        for (from, to) in [
            (pointer.sha256().as_str(), path.as_str()),
            ("size 3", "size -3"),
            ("size 3", "size 3\nmore 1"),
            ("oid ", "ext-0-zip sha256:00\noid "),
            ("spec/v1", "spec/v2"),
        ] {
            assert_eq!(Pointer::parse(pointer.text().replace(from, to).as_bytes()), None, "{to}");
        }
    }
}

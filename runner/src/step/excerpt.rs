//! The part of a stream that a summary quotes.

/// Bytes kept of each end.
const END: usize = 2000;

#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: Vec<u8>,
    total: u64,
}

impl Excerpt {
    pub fn of(bytes: &[u8]) -> Self {
        let mut excerpt = Self::default();
        excerpt.add(bytes);
        excerpt
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (first, rest) = bytes.split_at(bytes.len().min(END - self.head.len()));
        self.head.extend(first);
        self.tail.extend(&rest[rest.len().saturating_sub(END)..]);
        self.tail.drain(..self.tail.len().saturating_sub(END));
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub fn text(&self) -> String {
        let gap = match self.total.saturating_sub(2 * END as u64) {
            0 => String::new(),
            cut => format!("\n[{cut} bytes left out]\n"),
        };
        let bytes = [&self.head, gap.as_bytes(), &self.tail].concat();
        String::from_utf8_lossy(&bytes).trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_are_kept_however_the_output_is_cut() {
        let mut rng = fastrand::Rng::with_seed(3);
        for length in [0, 1, 2000, 3999, 4000, 4001, 9000] {
            let output: String = (0..length).map(|_| rng.alphabetic()).collect();
            let expected = match length {
                ..=4000 => output.clone(),
                _ => {
                    let (head, tail) = (&output[..2000], &output[length - 2000..]);
                    format!("{head}\n[{} bytes left out]\n{tail}", length - 4000)
                }
            };
            for _ in 0..20 {
                let mut excerpt = Excerpt::default();
                output.as_bytes().chunks(rng.usize(1..5000)).for_each(|piece| excerpt.add(piece));
                assert_eq!(excerpt.text(), expected);
            }
        }
    }
}

//! Divides the pool's capacity among the shapes that want waiting sandboxes.

/// How many waiting sandboxes one shape should have.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// The number that the policy asks for.
    pub configured: usize,
    /// The number that recent steps have shown a need for.
    pub learnt: usize,
}

/// Returns how many sandboxes each shape gets, `capacity` at most in all.
///
/// Configured sandboxes come first. The rest are dealt out one at a time, in rounds, so that one
/// busy shape cannot crowd out the others.
pub fn share_out(capacity: usize, demands: &[Demand]) -> Vec<usize> {
    let mut remaining = capacity;
    let mut shares = Vec::new();
    for demand in demands {
        let share = demand.configured.min(remaining);
        remaining -= share;
        shares.push(share);
    }

    let rounds = demands.iter().map(|demand| demand.learnt).max().unwrap_or(0);
    for round in 1..=rounds {
        for (share, demand) in shares.iter_mut().zip(demands) {
            if remaining > 0 && *share < round && round <= demand.learnt {
                *share += 1;
                remaining -= 1;
            }
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair is the configured and the learnt demand of one shape.
    fn share(capacity: usize, pairs: &[(usize, usize)]) -> Vec<usize> {
        let demands = pairs.iter().map(|&(configured, learnt)| Demand { configured, learnt });
        share_out(capacity, &demands.collect::<Vec<_>>())
    }

    #[test]
    fn configured_shapes_come_first_and_the_rest_take_turns() {
        assert_eq!(share(16, &[(0, 2), (3, 0), (1, 4)]), [2, 3, 4]);
        assert_eq!(share(6, &[(0, 8), (0, 8), (3, 0)]), [2, 1, 3]);
        assert_eq!(share(2, &[(0, 2), (0, 2), (0, 2)]), [1, 1, 0]);
        assert_eq!(share(0, &[(1, 2)]), [0]);
    }
}

//! Implements [`SignatureCheck`]: says when the registry is asked, and when an earlier answer will do.

use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sandstep_cosign::PublicKey;
use sandstep_policy::{AllowedImage, ImageRef, Network, Policy};
use sandstep_sandbox::{SignatureCheck, SignatureError, SignedImage, run_blocking};
use tokio::time::timeout;

use super::memory::{Memory, Outcome};
use crate::registry::{Verified, find_signed};

/// How long a moved tag or a deleted signature may go unnoticed.
const RECHECK_AFTER: Duration = Duration::from_secs(300);
/// How long an earlier answer stands in for the registry. Whoever can push could make each check slow.
const MAX_ANSWER_AGE: Duration = Duration::from_hours(1);
/// How long a step waits for the registry when there is an earlier answer to fall back on.
const MAX_RECHECK_TIME: Duration = Duration::from_secs(10);

/// Checks cosign's signatures in images' registries. It needs neither a store nor an engine.
pub struct Signatures {
    recheck_after: Duration,
    max_answer_age: Duration,
    memory: Memory,
    rules: RwLock<Rules>,
}

#[derive(Clone, Default)]
struct Rules {
    network: Network,
    /// How many policies have been applied. After a reload, every name is checked again.
    policy_number: u64,
}

impl Default for Signatures {
    fn default() -> Self {
        Self::rechecking_after(RECHECK_AFTER)
    }
}

impl Signatures {
    /// As [`Self::default`], with another time for which a registry's answer is used.
    pub fn rechecking_after(recheck_after: Duration) -> Self {
        Self {
            recheck_after,
            max_answer_age: MAX_ANSWER_AGE,
            memory: Memory::default(),
            rules: RwLock::default(),
        }
    }

    /// Sets how long an earlier answer stands in for a registry that gives none.
    pub fn with_max_answer_age(self, max_answer_age: Duration) -> Self {
        Self { max_answer_age, ..self }
    }

    fn rules(&self) -> Rules {
        self.rules.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

#[async_trait]
impl SignatureCheck for Signatures {
    fn apply_policy(&self, policy: &Policy) {
        let mut rules = self.rules.write().unwrap_or_else(PoisonError::into_inner);
        rules.network = policy.network().clone();
        rules.policy_number += 1;
    }

    async fn verify(&self, allowed: &AllowedImage) -> Result<SignedImage, SignatureError> {
        let name = allowed.reference();
        if !allowed.may_pull() {
            let cause = "an image under sandstep/ is built on the host, where it has no signature; \
                         push it to a registry, sign it there, and pin its name to that one";
            return Err(SignatureError::NotSigned { image: name.to_string(), cause: cause.into() });
        }
        let keys = read_keys(allowed).await?;
        let slot = self.memory.find_or_add(allowed);
        let arrived_at = Instant::now();
        let _turn = slot.turn.lock().await;
        let Rules { network, policy_number } = self.rules();

        let mut earlier = None;
        if let Some(last) = slot.outcome() {
            let is_fresh =
                last.policy_number == policy_number && last.ended_at.elapsed() < self.recheck_after;
            match last.result {
                Ok(verified) if !keys.contains(&verified.key) => {}
                Ok(verified) if verified.at.elapsed() >= self.max_answer_age => {}
                Ok(verified) if is_fresh => return Ok(verified.image),
                Ok(verified) => earlier = Some(verified),
                // Only the steps that waited for a check share its failure.
                Err(error) if last.ended_at > arrived_at => return Err(error),
                Err(_) => {}
            }
        }

        let result = match earlier {
            Some(earlier) => check_again(name, &keys, network, earlier).await,
            None => check(name, &keys, network).await,
        };
        let ended_at = Instant::now();
        slot.set_outcome(Outcome { result: result.clone(), ended_at, policy_number });
        result.map(|verified| verified.image)
    }

    fn last_verified(&self, allowed: &AllowedImage) -> Option<SignedImage> {
        let last = self.memory.find(allowed)?.outcome()?;
        Some(last.result.ok()?.image)
    }
}

async fn read_keys(allowed: &AllowedImage) -> Result<Vec<PublicKey>, SignatureError> {
    let files = allowed.signing_keys().to_vec();
    let keys: Result<_, _> =
        run_blocking(move || files.iter().map(|file| PublicKey::read(file)).collect()).await;
    keys.map_err(|error| SignatureError::UnusableKey(error.to_string()))
}

async fn check(
    name: &ImageRef,
    keys: &[PublicKey],
    network: Network,
) -> Result<Verified, SignatureError> {
    let verified = find_signed(name, keys, network).await?;
    let key = verified.key.path().display();
    tracing::info!(image = %name, signed = %verified.image.name, %key, "verified a signature");
    Ok(verified)
}

/// An outage does not unsign `earlier`, so steps go on with it. A definite answer replaces it.
async fn check_again(
    name: &ImageRef,
    keys: &[PublicKey],
    network: Network,
    earlier: Verified,
) -> Result<Verified, SignatureError> {
    let cause = match timeout(MAX_RECHECK_TIME, check(name, keys, network)).await {
        Ok(Err(error)) if error.is_retryable() => error.to_string(),
        Ok(result) => return result,
        Err(_elapsed) => format!("the check took more than {} s", MAX_RECHECK_TIME.as_secs()),
    };
    let signed = &earlier.image.name;
    tracing::warn!(image = %name, %signed, cause, "using the digest that was verified earlier");
    Ok(earlier)
}

//! Asks a registry which image a name stands for, and looks there for a signature of its digest.
//!
//! No layer is fetched. Whoever can push to the repository can add false signatures, so one that is
//! missing, malformed or too large is passed over, and only so many are looked at.

use std::time::Instant;

use bytes::Bytes;
use hyper::header::LINK;
use sandstep_cosign::{
    Mismatch, PublicKey, referrers_tag, signature_manifests, signature_tag, signatures_in,
};
use sandstep_policy::{ImageRef, Network};
use sandstep_sandbox::{SignatureError, SignedImage, run_blocking};

use super::http::Answer;
use super::resolve::{Resolved, manifest_path, resolve};
use super::session::Session;
use crate::digest::Digest;
use crate::error::ImageError;

/// The limit on a list of referrers, a manifest, a bundle or a payload.
const MAX_BYTES: u64 = 1 << 20;
/// How many documents are asked for in each [`Place`]. A bundle takes two, and a payload one.
const MAX_REQUESTS: usize = 200;

/// An image, and the key that signed it.
#[derive(Clone)]
pub struct Verified {
    pub image: SignedImage,
    pub key: PublicKey,
    /// When the signature was found.
    pub at: Instant,
}

/// Where a registry may have signatures.
#[derive(Clone, Copy)]
enum Place {
    ReferrersApi,
    ReferrersTag,
    SignatureTag,
}

pub async fn find_signed(
    name: &ImageRef,
    keys: &[PublicKey],
    network: Network,
) -> Result<Verified, SignatureError> {
    let not_signed = |cause| SignatureError::NotSigned { image: name.to_string(), cause };
    let unchecked = |error: ImageError| SignatureError::Unchecked {
        image: name.to_string(),
        cause: error.to_string(),
        retryable: error.is_retryable(),
    };

    let session = Session::open(name, network).await.map_err(unchecked)?;
    let path = manifest_path(name).map_err(unchecked)?;
    let Some(first) = session.find(&path).await.map_err(unchecked)? else {
        let cause = "its registry has no such image; check the name, or push the image and sign it";
        return Err(not_signed(cause.to_owned()));
    };
    let Resolved { digest, manifest } = resolve(&session, name, first).await.map_err(unchecked)?;

    let mut search = Search::new(&session, digest, keys);
    let Some(key) = search.everywhere().await.map_err(unchecked)? else {
        return Err(not_signed(format!("{} (its digest is {digest})", search.finding())));
    };
    let by_digest = format!("{}/{}@{digest}", name.registry(), name.repository());
    let by_digest = ImageRef::parse(&by_digest).map_err(ImageError::refused).map_err(unchecked)?;
    let ids = [manifest.config.digest.to_string(), digest.to_string()];
    Ok(Verified { image: SignedImage { name: by_digest, ids }, key, at: Instant::now() })
}

/// The key that signed the image, if its signature was found.
type Found = Result<Option<PublicKey>, ImageError>;

struct Search<'a> {
    session: &'a Session,
    digest: String,
    keys: &'a [PublicKey],
    /// How many more documents may be asked for in the current place.
    requests_left: usize,
    was_cut_short: bool,
    /// Of all that did not count, what came nearest.
    nearest: Option<Mismatch>,
}

impl<'a> Search<'a> {
    fn new(session: &'a Session, digest: Digest, keys: &'a [PublicKey]) -> Self {
        let digest = digest.to_string();
        Self { session, digest, keys, requests_left: 0, was_cut_short: false, nearest: None }
    }

    /// A place that fails matters only if no other has a signature.
    async fn everywhere(&mut self) -> Found {
        let mut failure: Option<ImageError> = None;
        for place in [Place::ReferrersApi, Place::ReferrersTag, Place::SignatureTag] {
            match self.in_place(place).await {
                Ok(Some(key)) => return Ok(Some(key)),
                Ok(None) => {}
                Err(error) => failure = failure.filter(ImageError::is_retryable).or(Some(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    async fn in_place(&mut self, place: Place) -> Found {
        self.requests_left = MAX_REQUESTS;
        match place {
            Place::ReferrersApi => self.in_referrers_api().await,
            Place::ReferrersTag => {
                let path = format!("manifests/{}", referrers_tag(&self.digest));
                let Some(list) = self.fetch(&path).await? else { return Ok(None) };
                self.in_referrers(&list).await
            }
            Place::SignatureTag => {
                let path = format!("manifests/{}", signature_tag(&self.digest));
                let Some(manifest) = self.fetch(&path).await? else { return Ok(None) };
                self.in_manifest(&manifest).await
            }
        }
    }

    async fn in_referrers_api(&mut self) -> Found {
        let mut next_query = Some(String::new());
        while let Some(query) = next_query {
            let answer = match self.ask(&format!("referrers/{}{query}", self.digest)).await {
                Ok(Some(answer)) => answer,
                Err(error) if error.is_retryable() => return Err(error),
                // Registries that lack this API refuse it with various statuses.
                Ok(None) | Err(_) => break,
            };
            next_query = query_of_next_page(&answer);
            if let Some(list) = self.read(answer).await?
                && let Some(key) = self.in_referrers(&list).await?
            {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    async fn in_referrers(&mut self, list: &[u8]) -> Found {
        for digest in self.note(signature_manifests(list)).unwrap_or_default() {
            if let Some(manifest) = self.fetch_by_digest("manifests", &digest).await?
                && let Some(key) = self.in_manifest(&manifest).await?
            {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    async fn in_manifest(&mut self, manifest: &[u8]) -> Found {
        for signature in self.note(signatures_in(manifest)).unwrap_or_default() {
            let Some(blob) = self.fetch_by_digest("blobs", signature.blob()).await? else {
                continue;
            };
            let digest = self.digest.clone();
            let keys = self.keys.to_vec();
            let verdict = run_blocking(move || signature.verify(&blob, &digest, &keys).cloned());
            let verdict = verdict.await;
            if let Some(key) = self.note(verdict) {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// The content is not compared with `digest`, which nobody has signed. Parsing the digest keeps
    /// a manifest from choosing the request's path.
    async fn fetch_by_digest(
        &mut self,
        kind: &str,
        digest: &str,
    ) -> Result<Option<Bytes>, ImageError> {
        let digest = Digest::parse(digest).map_err(|_| Mismatch::Malformed);
        let Some(digest) = self.note(digest) else { return Ok(None) };
        self.fetch(&format!("{kind}/{digest}")).await
    }

    async fn fetch(&mut self, path: &str) -> Result<Option<Bytes>, ImageError> {
        let Some(answer) = self.ask(path).await? else { return Ok(None) };
        self.read(answer).await
    }

    async fn ask(&mut self, path: &str) -> Result<Option<Answer>, ImageError> {
        if self.requests_left == 0 {
            self.was_cut_short = true;
            return Ok(None);
        }
        self.requests_left -= 1;
        self.session.find(path).await
    }

    async fn read(&mut self, answer: Answer) -> Result<Option<Bytes>, ImageError> {
        match answer.read("a signature", MAX_BYTES).await {
            Ok(content) => Ok(Some(content)),
            Err(ImageError::Invalid(_too_large)) => {
                self.was_cut_short = true;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn note<T>(&mut self, outcome: Result<T, Mismatch>) -> Option<T> {
        outcome.inspect_err(|&mismatch| self.nearest = self.nearest.max(Some(mismatch))).ok()
    }

    /// Why no signature was found, for the caller and the audit log.
    fn finding(&self) -> String {
        if self.was_cut_short {
            return format!(
                "none was found within the limits of {MAX_REQUESTS} documents of 1 MiB each; delete \
                 the signatures that are not needed"
            );
        }
        match self.nearest {
            Some(mismatch) => mismatch.to_string(),
            None => "its registry has no signature for it; sign it with `cosign sign`".to_owned(),
        }
    }
}

/// Only the link's query is used, so the link cannot lead to another server or another path.
fn query_of_next_page(answer: &Answer) -> Option<String> {
    let links = answer.response.headers().get(LINK)?.to_str().ok()?;
    let next = links.split('<').find(|link| link.replace('"', "").contains("rel=next"))?;
    let (url, _parameters) = next.split_once('>')?;
    let (_path, query) = url.split_once('?')?;
    Some(format!("?{query}"))
}

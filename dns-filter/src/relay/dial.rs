//! Finds a permitted host's addresses, vets them, and connects to one that passed.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sandstep_policy::{AllowedAddress, EgressPermit};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::Target;
use crate::context::Context;
use crate::limits;
use crate::refusal::{Reason, Refusal};

/// How long one address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// What a connection's lease pays for.
const ATTEMPTS_AT_ONCE: usize = 2;

pub async fn connect(
    permit: &EgressPermit,
    target: &Target,
    context: &Context,
) -> Result<(TcpStream, AllowedAddress), Refusal> {
    let addresses = match target {
        Target::Address(address) => Ok(vec![*address]),
        Target::Name(entry) => context.names.addresses(entry, &context.budget).await,
    };
    let addresses = addresses.map_err(|_| Reason::LookupFailed.of(permit))?;
    let unreachable = || Reason::Unreachable.of(permit);
    let own = context.own.current().map_err(|_| unreachable())?;

    let guard = match context.rules.proxy_guard(permit) {
        Some((proxy, guard)) => {
            let resolved = context.gateway.addresses(proxy).await;
            Some((guard, resolved.map_err(|error| Reason::Proxy(error.code()).of(permit))?))
        }
        None => None,
    };
    let vet = |address| {
        let dial = context.rules.admit_address(permit, address, &own)?;
        if let Some((guard, resolved)) = &guard {
            guard.admit(Some(address), resolved, &own)?;
        }
        Ok::<_, Refusal>(dial)
    };

    let (mut vetted, mut refusal) = (Vec::new(), None);
    for address in addresses {
        match vet(address) {
            Ok(dial) => vetted.push(dial),
            Err(refused) => refusal = Some(refused),
        }
    }
    if let Some(refusal) = refusal.filter(|_| vetted.is_empty()) {
        return Err(refusal);
    }
    timeout(limits::DIAL, first_to_answer(vetted)).await.ok().flatten().ok_or_else(unreachable)
}

async fn first_to_answer(vetted: Vec<AllowedAddress>) -> Option<(TcpStream, AllowedAddress)> {
    let mut waiting = vetted.into_iter();
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.extend(waiting.next().map(attempt));
        let has_room = attempts.len() < ATTEMPTS_AT_ONCE && waiting.len() > 0;
        tokio::select! {
            outcome = attempts.next() => if let Some(connected) = outcome? {
                return Some(connected);
            },
            () = sleep(HEAD_START), if has_room => {}
        }
    }
}

async fn attempt(dial: AllowedAddress) -> Option<(TcpStream, AllowedAddress)> {
    let server =
        timeout(limits::DIAL_ATTEMPT, TcpStream::connect(dial.address())).await.ok()?.ok()?;
    super::prepare(&server).ok()?;
    Some((server, dial))
}

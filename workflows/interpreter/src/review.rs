//! What a policy would refuse of a spec, decided by the rules that the runner uses.

use std::iter::once;
use std::time::Duration;

use sandstep_policy::{CacheName, Host, HostName, ImageRef, MemoryLimit, Team, quote};
use sandstep_workflow::spec::Network;
use sandstep_workflow::{Code, Finding, Place, Spec};

use crate::survey::ForwardedCall;
use crate::{Catalog, Container, Survey};

/// The images, egress, secrets, credentials, caches and limits that the spec itself asks for
/// and the team may not have. An image that comes from a node's inputs is known only when the node runs.
pub fn refusals(spec: &Spec, team: &Team) -> Vec<Finding> {
    Survey::of(spec, &Catalog::default()).refusals(team)
}

impl Survey {
    /// As [`refusals`], and also for the steps and agents that the spec uses of the catalog.
    pub fn refusals(&self, team: &Team) -> Vec<Finding> {
        let of_containers = self.containers.iter().flat_map(|each| container_refusals(each, team));
        let of_calls = self.forwarded_calls.iter().filter_map(|call| call_refusal(call, team));
        of_containers.chain(of_calls).collect()
    }
}

/// The request rules are left out, since a call's method and path may depend on the run.
fn call_refusal(call: &ForwardedCall, team: &Team) -> Option<Finding> {
    let ForwardedCall { place, port, .. } = call;
    let finding = |code, why: String| Some(Finding::new(code, place.clone(), why));
    let credential = match team.admit_credential(&call.credential) {
        Ok(credential) => credential,
        Err(refusal) => return finding(Code::CredentialNotAllowed, refusal.to_string()),
    };
    let Some(host) = HostName::parse(&call.host).ok().filter(|host| credential.is_for(host, *port))
    else {
        let why =
            format!("credential {} is not for {} port {port}", call.credential, quote(&call.host));
        return finding(Code::CredentialNotAllowed, why);
    };
    let Some(egress) = team.egress() else {
        return finding(Code::EgressNotAllowed, format!("team {:?} has no egress", team.name()));
    };
    let refusal = egress.admit_connection(&Host::Name(host), *port).err()?;
    finding(Code::EgressNotAllowed, refusal.to_string())
}

fn container_refusals(container: &Container, team: &Team) -> Vec<Finding> {
    let Container { place, in_catalog, sandbox, cache, pushes, .. } = container;
    let mut findings = Vec::new();
    let mut report = |code, field: Place, why: Option<String>| {
        let place = if *in_catalog { place.clone() } else { field };
        findings.extend(why.map(|why| Finding::new(code, place, why)));
    };
    let of_services = sandbox.services.iter().enumerate().map(|(position, service)| {
        (place.at("services").at(position), &service.image, &service.memory)
    });
    for (place, image, memory) in
        once((place.clone(), &sandbox.image, &sandbox.memory)).chain(of_services)
    {
        let image = refusal_message(ImageRef::parse(image), |image| team.admit_image(&image));
        report(Code::ImageNotAllowed, place.at("image"), image);
        let memory = memory.as_ref().and_then(|memory| {
            refusal_message(MemoryLimit::parse(memory.as_str()), |limit| team.admit_memory(limit))
        });
        report(Code::LimitNotAllowed, place.at("memory"), memory);
    }
    let millicpus = sandbox.cpus.map(|cpus| (cpus.get() * 1000.0).round() as u32);
    let cpus = team.admit_cpus(millicpus).err().map(|refusal| refusal.to_string());
    report(Code::LimitNotAllowed, place.at("cpus"), cpus);
    let timeout = sandbox.timeout_ms.map(|millis| Duration::from_millis(millis.get().into()));
    let timeout = team.admit_timeout(timeout).err().map(|refusal| refusal.to_string());
    report(Code::LimitNotAllowed, place.at("timeoutMs"), timeout);
    for (position, name) in sandbox.secrets.iter().enumerate() {
        let secret = team.admit_secret(name).err().map(|refusal| refusal.to_string());
        report(Code::SecretNotAllowed, place.at("secrets").at(position), secret);
    }
    for (position, name) in sandbox.credentials.iter().enumerate() {
        let credential = team.admit_credential(name).err().map(|refusal| refusal.to_string());
        report(Code::CredentialNotAllowed, place.at("credentials").at(position), credential);
    }
    if let Some(name) = cache {
        let cache = refusal_message(CacheName::parse(name), |name| team.admit_cache(name));
        report(Code::CacheNotAllowed, place.at("cache"), cache);
    }
    let is_unapproved = *pushes && team.approvers_file().is_some();
    let approval = is_unapproved.then(|| {
        format!(
            "team {:?} pushes only what an approver has signed; set push to false, show the patch \
             with a humanApproval, and then use pushPatch",
            team.name()
        )
    });
    report(Code::ApprovalRequired, place.at("push"), approval);
    let lacks_egress = sandbox.network == Some(Network::Egress) && team.egress().is_none();
    let egress = lacks_egress.then(|| format!("team {:?} has no egress", team.name()));
    report(Code::EgressNotAllowed, place.at("network"), egress);
    findings
}

fn refusal_message<T, A, R: ToString>(
    parsed: Result<T, impl ToString>,
    admit: impl FnOnce(T) -> Result<A, R>,
) -> Option<String> {
    match parsed {
        Ok(value) => admit(value).err().map(|refusal| refusal.to_string()),
        Err(error) => Some(error.to_string()),
    }
}

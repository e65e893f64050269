//! What a policy would refuse of a spec, decided by the rules that the runner uses.

use sandstep_policy::{CacheName, ImageRef, MemoryLimit, Team};
use sandstep_workflow::spec::{Network, Sandbox};
use sandstep_workflow::{Code, Finding, Place, Spec};

/// The images, egress, secrets, caches and memory limits that the spec asks for and the team may not have.
/// An image that comes from a shell node's inputs is known only when the node runs.
pub fn refusals(spec: &Spec, team: &Team) -> Vec<Finding> {
    let nodes = spec.sandboxes().flat_map(|(id, sandbox)| of_node(&Place::node(id), sandbox, team));
    let steps = spec.step_images().filter_map(|(id, image)| {
        let why = objection(ImageRef::parse(image), |image| team.admit_image(&image))?;
        Some(Finding::new(Code::ImageNotAllowed, Place::node(id).at("config").at("image"), why))
    });
    let caches = spec.caches().filter_map(|(id, name)| {
        let why = objection(CacheName::parse(name), |name| team.admit_cache(name))?;
        Some(Finding::new(Code::CacheNotAllowed, Place::node(id).at("cache"), why))
    });
    nodes.chain(steps).chain(caches).collect()
}

fn of_node(place: &Place, sandbox: &Sandbox, team: &Team) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut report = |code, place, why: Option<String>| {
        findings.extend(why.map(|why| Finding::new(code, place, why)));
    };
    let image = objection(ImageRef::parse(&sandbox.image), |image| team.admit_image(&image));
    report(Code::ImageNotAllowed, place.at("image"), image);
    if let Some(memory) = &sandbox.memory {
        let memory =
            objection(MemoryLimit::parse(memory.as_str()), |limit| team.admit_memory(limit));
        report(Code::LimitNotAllowed, place.at("memory"), memory);
    }
    for (position, name) in sandbox.secrets.iter().enumerate() {
        let secret = team.admit_secret(name).err().map(|refusal| refusal.to_string());
        report(Code::SecretNotAllowed, place.at("secrets").at(position), secret);
    }
    let lacks_egress = sandbox.network == Some(Network::Egress) && team.egress().is_none();
    let egress = lacks_egress.then(|| format!("team {:?} has no egress", team.name()));
    report(Code::EgressNotAllowed, place.at("network"), egress);
    findings
}

fn objection<T, A, R: ToString>(
    parsed: Result<T, impl ToString>,
    admit: impl FnOnce(T) -> Result<A, R>,
) -> Option<String> {
    match parsed {
        Ok(value) => admit(value).err().map(|refusal| refusal.to_string()),
        Err(error) => Some(error.to_string()),
    }
}

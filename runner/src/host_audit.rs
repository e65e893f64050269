//! Writes each host to the audit log when a job first reaches it, or is first refused it.

use sandstep_audit::{Event, Kind};
use sandstep_dns_filter::Contacts;
use sandstep_protocol::Egress;

use crate::jobs::LiveJob;
use crate::request_audit::brief_event;
use crate::secrets::Mask;
use crate::store::{AuditLog, StoreError};

/// Returns when the job's filter has ended. If the log fails, the job can reach no further host.
pub async fn record_hosts(
    audit: &AuditLog,
    job: &LiveJob,
    mask: &Mask,
    contacts: Option<Contacts>,
) -> Result<(), StoreError> {
    let Some(mut contacts) = contacts else { return Ok(()) };
    while let Some(batch) = contacts.next().await {
        let egress = Some(mask_hosts(batch.hosts.clone(), mask));
        audit.record(Event { egress, ..brief_event(Kind::Host, job.record()) }).await?;
        batch.confirm();
    }
    Ok(())
}

/// The step chose the host names, so one could contain a secret.
pub fn mask_hosts(mut egress: Egress, mask: &Mask) -> Egress {
    for reached in &mut egress.reached {
        reached.host = mask.text(&reached.host);
    }
    for refused in &mut egress.refused {
        refused.host = mask.text(&refused.host);
    }
    egress
}

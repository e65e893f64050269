//! What all requests of one step share.

use std::sync::Arc;

use sandstep_policy::HttpRules;

use crate::keys::Keyring;
use crate::quota::Quota;
use crate::record::RequestLog;
use crate::trust::Trust;

pub struct StepState {
    pub rules: Arc<HttpRules>,
    pub keyring: Keyring,
    pub trust: Trust,
    pub quota: Arc<Quota>,
    pub log: RequestLog,
}

impl StepState {
    pub fn new(keyring: Keyring, trust: Trust, log: RequestLog) -> Self {
        let rules = Arc::clone(keyring.rules());
        Self { quota: Arc::new(Quota::new(&rules)), rules, keyring, trust, log }
    }
}

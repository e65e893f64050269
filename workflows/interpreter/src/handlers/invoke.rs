//! A flow's call to a service: its contracts, its cache, and its transport.

use sandstep_workflow::spec::{Action, Invocation};
use sandstep_workflow::{Data, Place, Strict};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::http::Exchange;
use super::sandboxed::{Job, check_result};
use super::{HandlerError, Work, check_contract, on_disk};
use crate::catalog::HttpService;

/// The time to live of an entry that has none: over a century.
const FOR_GOOD_SEC: u32 = u32::MAX;

fn strictly(bytes: &[u8]) -> Result<Data, serde_json::Error> {
    Data::admit(bytes).map_err(serde::de::Error::custom)?;
    serde_json::from_slice(bytes).map(|Strict(value)| value)
}

impl Work<'_> {
    /// Gives an object that has a `result`.
    pub(super) async fn invoke(
        &self,
        call: &Invocation,
        container: Option<&Action>,
        inputs: &Data,
    ) -> Result<Data, HandlerError> {
        let input = inputs.get("input").unwrap_or(&Data::Null);
        check_contract(call.input_schema.as_ref(), input, "the input does not fit input_schema")?;
        let Some(cache) = &call.cache else { return self.fresh(call, container, inputs).await };
        let resource = self.catalog().folder.cache(&cache.resource, &Place::default())?;
        let key = self.cache_key(call, inputs)?;
        let ttl = cache.ttl_sec.unwrap_or(FOR_GOOD_SEC);
        let about = |halt: HandlerError| halt.about(format_args!("cache {:?}", cache.resource));
        let wanted = key.clone();
        if let Some(entry) =
            on_disk(resource, move |cache| cache.recall(&wanted)).await.map_err(about)?
        {
            let result = strictly(&entry)
                .map_err(|error| HandlerError::permanent(error).about("its entry is malformed"));
            let answer = result.and_then(|result| {
                let answer = Data::object([("result", result), ("cached", Data::Bool(true))]);
                check_result(
                    answer,
                    call.output_schema.as_ref(),
                    "its entry does not fit output_schema",
                )
            });
            return answer.map_err(|halt| about(halt).with_code("CACHE_INTEGRITY_ERROR"));
        }
        let answer = self.fresh(call, container, inputs).await?;
        // An entry that no run can hold would fail each of them until it expired.
        if let Some(result) = answer.get("result").filter(|_| answer.clone().bounded().is_ok()) {
            let value = result.to_string();
            on_disk(resource, move |cache| cache.remember(&key, &value, ttl))
                .await
                .map_err(about)?;
        }
        Ok(answer)
    }

    /// It covers what would be run, so that another image cannot answer in a service's name.
    fn cache_key(&self, call: &Invocation, inputs: &Data) -> Result<String, HandlerError> {
        let service = match &call.container {
            Some(fields) => fields.clone(),
            None => {
                let endpoint = &self.http_service(call)?.endpoint;
                match &endpoint.credential {
                    Some(credential) => json!([endpoint.url().as_str(), null, credential]),
                    None => json!([endpoint.url().as_str(), endpoint.key]),
                }
            }
        };
        let mut identity = json!([
            self.handlers.connection,
            call.service,
            service,
            call.action,
            inputs.get("cacheKey")
        ]);
        // An entry that never expires must not answer a step that wants a fresh one, nor fail a step
        // for ever once its schema has changed.
        if call.cache.as_ref().is_some_and(|cache| cache.ttl_sec.is_none()) {
            identity = json!([identity, call.output_schema]);
        }
        Ok(hex::encode(Sha256::digest(identity.to_string())))
    }

    fn http_service(&self, call: &Invocation) -> Result<&HttpService, HandlerError> {
        Ok(self.catalog().folder.service(&call.service, &Place::default())?)
    }

    async fn fresh(
        &self,
        call: &Invocation,
        container: Option<&Action>,
        inputs: &Data,
    ) -> Result<Data, HandlerError> {
        let [globals, input] =
            ["globals", "input"].map(|key| (key, inputs.get(key).cloned().unwrap_or_default()));
        let answer = match container {
            Some(container) => {
                let envelope =
                    Data::object([("action", call.action.as_str().into()), globals, input]);
                let answer =
                    self.sandboxed(Job { strict: true, ..Job::new(container, &envelope) }).await?;
                answer.with("result", answer.get("result").cloned().unwrap_or_default())
            }
            None => Data::object([(
                "result",
                self.over_http(call, &Data::object([globals, input])).await?,
            )]),
        };
        check_result(answer, call.output_schema.as_ref(), "the output does not fit output_schema")
    }

    async fn over_http(&self, call: &Invocation, body: &Data) -> Result<Data, HandlerError> {
        let HttpService { endpoint, retries, .. } = self.http_service(call)?;
        let route = Invocation::route(&call.action).and_then(|(method, target)| {
            let url = format!("{}{target}", endpoint.url().as_str().trim_end_matches('/'));
            Some((method.parse().ok()?, url.parse().ok()?))
        });
        let (method, url) =
            route.ok_or_else(|| HandlerError::permanent("its action is not METHOD:/path"))?;
        // A request whose answer was lost may have taken effect, also when the whole run is retried.
        let key = self.task.key_of_visit();
        let exchange = Exchange {
            access: self
                .access(endpoint, &url)
                .await
                .map_err(|halt| halt.with_code("NOT_CONFIGURED"))?,
            method,
            body,
            key: Some(&key),
            retries: *retries,
            read: |bytes| {
                strictly(bytes)
                    .map_err(|error| format!("answered something other than strict JSON ({error})"))
            },
        };
        self.exchange(exchange)
            .await
            .map_err(|halt| halt.about(format_args!("service {:?}", call.service)))
    }
}

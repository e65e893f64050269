//! `eval` nodes: the scorers, and the decision that they lead to.

use sandstep_workflow::Data;
use sandstep_workflow::spec::{Assertion, Eval, Scorer};
use serde_json::{Map, json};

use super::{HandlerError, Work};

/// The field of an output that keeps `onFail` from retrying it.
pub(super) const REFUSED_BY_POLICY: &str = "refusedByPolicy";

/// What a scorer made of the target.
pub(super) struct Score {
    /// From 0 to 1.
    pub value: f64,
    pub passed: bool,
    pub reason: String,
}

impl Score {
    pub fn verdict(passed: bool, reason: impl ToString) -> Self {
        Self { value: f64::from(u8::from(passed)), passed, reason: reason.to_string() }
    }
}

/// A scorer that ran. Only a soft one can lack a score.
struct Row<'a> {
    position: usize,
    axis: &'a str,
    scorer: &'a Scorer,
    score: Result<Score, String>,
}

fn is_floor(scorer: &Scorer) -> bool {
    !matches!(scorer, Scorer::Trajectory { .. } | Scorer::Judge { .. })
}

/// The codes of the policy's refusals all end alike.
fn is_refusal(error: &HandlerError) -> bool {
    let HandlerError::Thrown(thrown) = error else { return false };
    thrown.code.as_ref().is_some_and(|code| code.ends_with("_NOT_ALLOWED"))
}

impl Row<'_> {
    fn objection(&self) -> Option<String> {
        match &self.score {
            Ok(Score { passed: true, .. }) => None,
            Ok(Score { reason, .. }) => Some(format!("{} failed: {reason}", self.axis)),
            Err(cause) => Some(format!("{} could not score: {cause}", self.axis)),
        }
    }
}

/// A name for each scorer, which no other has.
fn axes(scorers: &[Scorer]) -> Vec<String> {
    let mut axes: Vec<String> = Vec::new();
    for scorer in scorers {
        let name = match scorer {
            Scorer::Gate { gate, .. } => format!("gate:{}", &**gate),
            Scorer::Assert { .. } => "assert".into(),
            Scorer::Policy { risk_class } => format!("policy:{}", &**risk_class),
            Scorer::Pii => "pii".into(),
            Scorer::Trajectory { .. } => "trajectory".into(),
            Scorer::Judge { rubric_ref, .. } => format!("judge:{}", &**rubric_ref),
        };
        let mut choices = [name.clone()].into_iter().chain((2..).map(|n| format!("{name}#{n}")));
        axes.extend(choices.find(|choice| !axes.contains(choice)));
    }
    axes
}

impl Work<'_> {
    pub(super) async fn eval(&self, eval: &Eval, inputs: &Data) -> Result<Data, HandlerError> {
        let axes = axes(&eval.scorers);
        let judge_is_advisory = eval.judge_advisory.unwrap_or(true);
        let mut rows = Vec::<Row>::new();
        let mut is_refused = false;
        let mut order: Vec<_> = eval.scorers.iter().enumerate().collect();
        order.sort_by_key(|(_, scorer)| !is_floor(scorer));
        for (position, scorer) in order {
            let floor_failed =
                rows.iter().any(|row| is_floor(row.scorer) && row.objection().is_some());
            if floor_failed && matches!(scorer, Scorer::Judge { .. }) {
                continue;
            }
            // A stop does not end the loop: a later scorer may have a job to stop.
            let score = self.score(scorer, position, inputs).await;
            let can_block = is_floor(scorer) || !judge_is_advisory;
            is_refused |= can_block && score.as_ref().is_err_and(is_refusal);
            let score = match score {
                Ok(score) => Ok(score),
                Err(HandlerError::Thrown(why)) if is_floor(scorer) => {
                    Ok(Score::verdict(false, why.message))
                }
                Err(HandlerError::Thrown(why)) => Err(why.message),
                Err(lost) => return Err(lost),
            };
            rows.push(Row { position, axis: &axes[position], scorer, score });
        }
        if self.stop.is_cancelled() {
            return self.abandon().await;
        }
        rows.sort_by_key(|row| row.position);
        let decision = decide(&rows, judge_is_advisory);
        Ok(if is_refused { decision.with(REFUSED_BY_POLICY, Data::Bool(true)) } else { decision })
    }

    async fn score(
        &self,
        scorer: &Scorer,
        position: usize,
        inputs: &Data,
    ) -> Result<Score, HandlerError> {
        // With nothing to look at, a scorer would find nothing wrong.
        let absent = || HandlerError::permanent("the target is missing");
        let target = || inputs.get("target").cloned().ok_or_else(absent);
        match scorer {
            Scorer::Gate { gate, command } => {
                self.gate(gate, command.as_deref(), position, inputs).await
            }
            Scorer::Assert { expr: Assertion(expression) } => {
                let holds = expression
                    .holds(&target().unwrap_or_default())
                    .map_err(HandlerError::permanent)?;
                Ok(Score::verdict(holds, format!("the expression is {holds}")))
            }
            Scorer::Policy { risk_class } => {
                let class = self.catalog().risk_class(risk_class)?;
                Ok(Score::verdict(class.approvals.get() == 0, class.reason(risk_class)))
            }
            Scorer::Pii => self.pii(target()?).await,
            Scorer::Trajectory { .. } => self.trajectory(),
            Scorer::Judge { rubric_ref, .. } => self.judge(rubric_ref, position, &target()?).await,
        }
    }

    /// The reason names the patterns, and never what they matched.
    async fn pii(&self, target: Data) -> Result<Score, HandlerError> {
        let scanner = self.catalog().pii.clone();
        let scan = tokio::task::spawn_blocking(move || Vec::from_iter(scanner.scan(&target)));
        Ok(match &self.until_stopped(scan).await?.map_err(HandlerError::permanent)?[..] {
            [] => Score::verdict(true, "no pattern matches"),
            found => Score::verdict(false, format!("it matches {}", found.join(", "))),
        })
    }

    fn trajectory(&self) -> Result<Score, HandlerError> {
        let all = self.facts.tool_calls;
        let failed = self.facts.failed_tool_calls;
        if all == 0 {
            return Err(HandlerError::permanent("the run has recorded no tool call"));
        }
        let good = all.saturating_sub(failed);
        let reason = format!("{good} of {all} tool calls succeeded");
        Ok(Score { value: good as f64 / all as f64, passed: failed == 0, reason })
    }
}

fn decide(rows: &[Row], judge_is_advisory: bool) -> Data {
    let floor = rows.iter().filter(|row| is_floor(row.scorer));
    let mut objections: Vec<String> = floor.filter_map(Row::objection).collect();
    let floor_passed = objections.is_empty();
    if !judge_is_advisory {
        let judges = rows.iter().filter(|row| matches!(row.scorer, Scorer::Judge { .. }));
        objections.extend(judges.filter_map(Row::objection));
    }
    let soft = rows.iter().filter(|row| !is_floor(row.scorer));
    let soft: Vec<f64> = soft.filter_map(|row| Some(row.score.as_ref().ok()?.value)).collect();
    let score = match soft.len() {
        _ if !floor_passed => 0.0,
        0 => 1.0,
        count => soft.iter().sum::<f64>() / count as f64,
    };
    let blocked = !objections.is_empty();
    let reason = if blocked { objections.join("; ") } else { "no scorer blocks it".into() };
    let mut per_axis = Map::new();
    let mut errors = Map::new();
    let mut results = Vec::new();
    for Row { axis, score, .. } in rows {
        results.push(match score {
            Ok(Score { value, passed, reason }) => {
                per_axis.insert(axis.to_string(), json!(value));
                json!({"scorer": axis, "value": value, "passed": passed, "reason": reason})
            }
            Err(cause) => {
                errors.insert(axis.to_string(), json!(cause));
                json!({"scorer": axis, "value": null, "passed": false, "reason": cause})
            }
        });
    }
    Data::from(json!({
        "passed": !blocked,
        "summary": format!("eval {}: {reason}", if blocked { "blocked" } else { "passed" }),
        "decision": {"blocked": blocked, "reason": reason},
        "floorPassed": floor_passed,
        "score": score,
        "perAxis": per_axis,
        "errors": errors,
        "results": results,
    }))
}

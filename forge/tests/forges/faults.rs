//! Lost answers, rate limits, failing servers and hostile answers.

use sandstep_forge::ForgeError;
use sandstep_protocol::PullRequestFields;
use sandstep_testkit::forge::{Fault, Imitates, StandIn};
use serde_json::json;

use crate::fixture::{BOTH, assert_permanent, count, labelled, start, titled};

#[test]
fn a_lost_answer_to_the_post_ends_in_one_pull_request() {
    for imitates in BOTH {
        let (server, caller) = start(imitates);
        server.fail_next("POST", "", Fault::LoseAnswer);
        assert_eq!(caller.open("fix", &titled("T")).unwrap().number, 1);
        assert_eq!(count(&server, "POST"), 1);

        server.fail_next("POST", "", Fault::LoseRequest);
        assert!(caller.open("other", &titled("T")).unwrap_err().retryable());
        assert_eq!(count(&server, "POST"), 2);
        assert_eq!(caller.open("other", &titled("T")).unwrap().number, 2);
    }
}

#[test]
fn the_loser_of_a_race_updates_the_winners() {
    for imitates in BOTH {
        let (server, caller) = start(imitates);
        caller.open("fix", &titled("First")).unwrap();
        server.fail_next("GET", "", Fault::Answer(200, "[]".into()));
        assert_eq!(caller.open("fix", &titled("Second")).unwrap().number, 1);
        assert_eq!(server.pulls()[0].title, "Second");
    }
}

#[test]
fn rate_limits_are_waited_for_up_to_a_minute_in_total() {
    for imitates in BOTH {
        let (server, mut caller) = start(imitates);
        server.fail_next("GET", "", Fault::RateLimit(40));
        server.fail_next("POST", "", Fault::RateLimit(20));
        caller.open("fix", &titled("T")).unwrap();
        assert_eq!(caller.take_waits(), [40, 20]);

        server.fail_next("GET", "", Fault::RateLimit(40));
        server.fail_next("POST", "", Fault::RateLimit(21));
        let error = caller.open("other", &titled("T")).unwrap_err();
        assert!(error.retryable() && error.to_string().contains("retry in 21 s"), "{error}");
        assert_eq!(caller.take_waits(), [40]);

        caller.is_cancelled = true;
        server.fail_next("GET", "", Fault::RateLimit(1));
        assert_permanent(&caller.open("other", &titled("T")).unwrap_err(), "cancelled");
    }
}

#[test]
fn a_read_is_tried_four_times() {
    for (failures, succeeds) in [(3, true), (4, false)] {
        let (server, caller) = start(Imitates::GitHub);
        for _ in 0..failures {
            server.fail_next("GET", "", Fault::Answer(502, "Bad gateway".into()));
        }
        let outcome = caller.open("fix", &titled("T"));
        assert_eq!(outcome.is_ok(), succeeds);
        assert!(outcome.err().is_none_or(|error| error.retryable()));
        assert_eq!(caller.take_waits(), [1, 2, 4]);
    }
}

#[test]
fn a_later_failure_names_the_pull_request() {
    let (server, caller) = start(Imitates::GitHub);
    server.fail_next("POST", "/labels", Fault::Answer(403, "{}".into()));
    assert_permanent(&caller.open("fix", &labelled(&["a"])).unwrap_err(), "/acme/app/pull/1");

    let forbidden = json!({"errors": [{"type": "FORBIDDEN", "message": "Not accessible"}]});
    server.fail_next("POST", "/graphql", Fault::Answer(200, forbidden.to_string()));
    let fields = PullRequestFields { draft: Some(true), ..labelled(&["a"]) };
    let error = caller.open("fix", &fields).unwrap_err();
    assert_permanent(&error, "/acme/app/pull/1");
    assert_permanent(&error, "Not accessible");
    assert_eq!(caller.open("fix", &fields).unwrap().number, 1);
}

#[test]
fn a_redirect_is_not_followed() {
    let (server, caller) = start(Imitates::GitHub);
    let (elsewhere, _) = start(Imitates::GitHub);
    server.fail_next("", "", Fault::Redirect(elsewhere.api_url()));
    assert_permanent(&caller.open("fix", &titled("T")).unwrap_err(), "renamed");
    assert!(elsewhere.requests().is_empty());
    caller.open("fix", &titled("T")).unwrap();
}

#[test]
fn hostile_answers_give_safe_errors() {
    let (server, caller) = start(Imitates::GitHub);
    let echo = json!({"message": format!("{}\n\x1b[2J{}", StandIn::TOKEN, "x".repeat(9000))});
    server.fail_next("", "", Fault::Answer(400, echo.to_string()));
    let text = caller.open("fix", &titled("T")).unwrap_err().to_string();
    assert!(text.len() < 500 && !text.contains(StandIn::TOKEN) && !text.contains(char::is_control));

    let scripted = json!({"number": 1, "html_url": "javascript:alert(1)"});
    server.fail_next("POST", "", Fault::Answer(201, scripted.to_string()));
    assert_permanent(&caller.open("fix", &titled("T")).unwrap_err(), "html_url");

    for _ in 0..100 {
        server.fail_next("GET", "", Fault::Answer(200, json!(vec![0; 100]).to_string()));
    }
    assert!(matches!(caller.open("fix", &titled("T")), Err(ForgeError::TooManyPages { .. })));
    caller.open("fix", &titled("T")).unwrap();
}

#[test]
fn the_token_file_is_read_on_each_call() {
    for imitates in BOTH {
        let (server, caller) = start(imitates);
        for (content, words) in [("wrong-token", "revoked"), ("a\nb", "one word"), ("", "empty")] {
            std::fs::write(server.token_file(), content).unwrap();
            assert_permanent(&caller.open("fix", &titled("T")).unwrap_err(), words);
        }
        std::fs::write(server.token_file(), format!("{}\r\n", StandIn::TOKEN)).unwrap();
        caller.open("fix", &titled("T")).unwrap();
    }
}

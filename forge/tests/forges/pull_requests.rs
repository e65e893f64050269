//! One pull request for each branch, on GitHub and GitLab.

use sandstep_forge::ForgeError;
use sandstep_policy::Branch;
use sandstep_protocol::PullRequestFields;
use sandstep_testkit::forge::{Imitates, Pull};

use crate::fixture::{BOTH, assert_permanent, labelled, start, titled};

fn pull(head: &str, base: &str) -> Pull {
    Pull { head: head.into(), base: base.into(), title: "Theirs".into(), ..Pull::default() }
}

#[test]
fn a_later_call_updates_and_keeps_what_it_leaves_out() {
    for imitates in BOTH {
        let (server, caller) = start(imitates);
        let branch = "auto/a&b=c#d+é%20";
        let first =
            PullRequestFields { body: Some("Why".into()), draft: Some(true), ..labelled(&["a"]) };
        let opened = caller.open(branch, &first).unwrap();
        let second = PullRequestFields { title: "New".into(), ..labelled(&["b", "a", "b"]) };
        assert_eq!(caller.open(branch, &second).unwrap(), opened);
        let [pull] = &server.pulls()[..] else { panic!("{:?}", server.pulls()) };
        assert_eq!([&pull.head, &pull.base, &pull.body], [branch, "main", "Why"]);
        assert_eq!(pull.labels, ["a", "b"]);
        assert!(pull.draft && pull.title.ends_with("New"));

        for draft in [false, true] {
            let base = Some("next".into());
            let fields = PullRequestFields { draft: Some(draft), base, ..titled("T") };
            caller.open(branch, &fields).unwrap();
            assert_eq!(server.pulls()[0].draft, draft);
            assert_eq!(server.pulls()[0].base, "next");
        }
    }
}

#[test]
fn the_default_base_applies_only_to_a_new_one() {
    for imitates in BOTH {
        let (server, caller) = start(imitates);
        let branch = Branch::parse("fix").unwrap();
        for base in [Some("develop"), Some("other")] {
            caller
                .forges
                .open_or_update(&caller, &caller.forge, &branch, base, &titled("T"))
                .unwrap();
        }
        assert_eq!(server.pulls().len(), 1);
        assert_eq!(server.pulls()[0].base, "develop");
    }
}

#[test]
fn those_of_forks_and_closed_ones_are_not_reused() {
    for imitates in BOTH {
        let (server, caller) = start(imitates);
        assert_eq!(caller.open("fix", &titled("T")).unwrap().number, 1);
        for _ in 0..150 {
            server.add_pull(Pull { from_fork: true, ..pull("fix", "main") });
        }
        assert_eq!(caller.open("fix", &titled("T")).unwrap().number, 1, "it is on page 2");
        server.close(1);
        assert_eq!(caller.open("fix", &titled("T")).unwrap().number, 152);
        assert!(server.pulls()[1..151].iter().all(|pull| pull.title == "Theirs"));
    }
}

#[test]
fn of_several_the_one_into_the_base_is_updated() {
    for imitates in BOTH {
        let (server, caller) = start(imitates);
        server.add_pull(pull("fix", "main"));
        server.add_pull(pull("fix", "release"));
        let fields = PullRequestFields { base: Some("main".into()), ..titled("T") };
        assert_eq!(caller.open("fix", &fields).unwrap().number, 1);
    }
}

#[test]
fn a_branch_with_nothing_to_merge_gets_none() {
    for imitates in BOTH {
        let (server, caller) = start(imitates);
        server.mark_empty("empty");
        assert!(matches!(caller.open("empty", &titled("T")), Err(ForgeError::NothingToMerge)));
        assert_permanent(&caller.open("main", &titled("T")).unwrap_err(), "into itself");
        let fields = PullRequestFields { base: Some("../x".into()), ..titled("T") };
        assert_permanent(&caller.open("fix", &fields).unwrap_err(), "the base");
        assert_eq!(caller.open("fix", &titled("T")).unwrap().number, 1);
    }
}

#[test]
fn gitlab_runs_no_quick_action_and_splits_no_label() {
    let (server, caller) = start(Imitates::GitLab);
    let fields = PullRequestFields { body: Some("/merge\nok\n\r/APPROVE".into()), ..titled("T") };
    for _ in ["open", "update"] {
        caller.open("fix", &fields).unwrap();
        assert_eq!(server.pulls()[0].body, "\\/merge\nok\n\\/APPROVE");
        assert!(server.pulls()[0].quick_actions.is_empty());
    }
    assert_permanent(&caller.open("other", &labelled(&["a,b"])).unwrap_err(), "comma");
    assert_eq!(server.pulls().len(), 1);

    let (server, caller) = start(Imitates::GitHub);
    caller.open("fix", &labelled(&["a,b"])).unwrap();
    assert_eq!(server.pulls()[0].labels, ["a,b"]);
}

//! Whatever the new policy allows and the old one refused must be reported.

use super::compare::widenings;
use crate::http::RequestMethod;
use crate::policy::Policy;
use crate::review::{Question, explain};

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

/// Up to two of `items`, as a TOML list.
fn random_list(rng: &mut fastrand::Rng, items: &str) -> String {
    let items = words(items);
    format!("{:?}", Vec::from_iter((0..rng.usize(..3)).map(|_| items[rng.usize(..items.len())])))
}

fn assert_nothing_is_missed(team: impl Fn(&mut fastrand::Rng) -> String, questions: &[Question]) {
    let mut rng = fastrand::Rng::with_seed(5);
    let policies = (0..120).map(|_| {
        let text = format!("version = 1\n[teams.web]\n{}", team(&mut rng));
        let policy = Policy::parse(&text, ".".as_ref()).unwrap();
        let allows = |question| explain(policy.team("web").unwrap(), question).allowed;
        (Vec::from_iter(questions.iter().map(allows)), text, policy)
    });
    let policies: Vec<_> = policies.collect();
    for (before, old_text, old) in &policies {
        assert_eq!(widenings(old, old), [], "{old_text}");
        for (after, new_text, new) in &policies {
            if let Some(at) = (0..questions.len()).find(|&at| after[at] && !before[at]) {
                assert_ne!(widenings(old, new), [], "{:?}\n{old_text}\n{new_text}", questions[at]);
            }
        }
    }
}

#[test]
fn no_new_destination_is_missed() {
    let entries = "a.x a.x:1 *.x *.x:1 *.a.x b.a.x 0.0.0.0/0 11.0.0.0/8:1 10.0.0.0/8 10.0.0.1:1";
    let mut questions = Vec::new();
    for host in words("x a.x b.x b.a.x c.a.x 11.0.0.1 12.0.0.1 10.0.0.1 10.1.0.1") {
        for port in [1, 2] {
            for address in words("11.0.0.1 10.0.0.1 10.1.0.1") {
                let destination = format!("{host}:{port}").parse().unwrap();
                questions.push(Question::Host(destination, address.parse().ok()));
            }
        }
    }
    let team = |rng: &mut fastrand::Rng| {
        let mode = ["enforce", "enforce", "audit", "off"][rng.usize(..4)];
        let list = random_list(rng, entries);
        let ranges = random_list(rng, "10.0.0.0/8 10.0.0.0/16");
        format!("egress = {list}\negress_mode = {mode:?}\nprivate_ranges = {ranges}")
    };
    assert_nothing_is_missed(team, &questions);
}

#[test]
fn no_new_branch_or_path_is_missed() {
    let globs = "a a* a? * */* ** a/* a/** a/b **/b a/**/b a/{b,c} [ab]/c */*/* a/*/**";
    let names = words("a b ab abc a/a a/b a/c b/b b/c a/b/b a/b/c b/a/c a/c/c/c b/c/c/c/b");
    let branches = names.iter().map(|name| Question::Branch(crate::Branch::parse(name).unwrap()));
    let team = |rng: &mut fastrand::Rng| format!("push_branches = {}", random_list(rng, globs));
    assert_nothing_is_missed(team, &Vec::from_iter(branches));
    let paths = names.iter().map(|name| Question::Path((*name).into()));
    let team = |rng: &mut fastrand::Rng| format!("protected_paths = {}", random_list(rng, globs));
    assert_nothing_is_missed(team, &Vec::from_iter(paths));
}

#[test]
fn no_new_request_is_missed() {
    let paths = words("/ /a /a/ /ab /b /a/b /a/c /b/b /a/b/c /a;b /a/b;c");
    let mut questions = Vec::new();
    for origin in words("a.x a.x:1 b.x c.a.x") {
        for path in &paths {
            for method in ["GET", "PUT"] {
                let url = format!("https://{origin}{path}").parse().unwrap();
                questions.push(Question::Request(RequestMethod::parse(method).unwrap(), url, None));
            }
        }
    }
    let rules = "GET~/ GET~/a *~/a GET~/* PUT~/** GET~/** GET~/a/** GET~/a* GET~/**/b GET~/*/* \
                 GET~/a/**/c GET~/a;b GET~/*b";
    let team = |rng: &mut fastrand::Rng| {
        let mut lines = vec!["egress = []".to_owned()];
        for hosts in words("a.x a.x:1 *.x *.a.x") {
            if rng.bool() {
                lines.push(format!("requests.{hosts:?} = {}", random_list(rng, rules)));
            }
        }
        lines.join("\n").replace('~', " ")
    };
    assert_nothing_is_missed(team, &questions);
}

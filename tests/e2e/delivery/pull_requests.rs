//! Pull requests through the runner: on a real Gitea, and on stand-ins for GitHub and GitLab.

use sandstep_testkit::forge::{Fault, Gitea, Imitates, StandIn};
use sandstep_testkit::git::HttpServer;
use sandstep_testkit::net::Tinyproxy;
use sandstep_testkit::{Signal, wait_for};
use serde_json::{Value, json};

use super::fixture::{SECRET, lands, new_commits, push, stored};
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

/// A connection to the stand-in's API, which holds no git data itself.
fn settings(kind: &str, forge: &StandIn) -> String {
    format!(
        "forge = {kind:?}\napi_url = {:?}\nrepository = {:?}\n",
        forge.api_url(),
        StandIn::REPOSITORY
    )
}

fn setup(kind: &str, forge: &StandIn, more: &str) -> Setup {
    let token = format!("api_token_file = {:?}", forge.token_file());
    Setup::new().connection(&format!("{}{token}\n{more}", settings(kind, forge)))
}

fn titled(command: &str, title: &str) -> Step {
    Step::shell(command).with("pullRequest", json!({"title": title}))
}

fn titles(forge: &StandIn) -> Vec<String> {
    forge.pulls().into_iter().map(|pull| pull.title).collect()
}

#[test]
fn gitea_takes_only_signed_commits_on_a_protected_branch_and_has_one_pull_request_for_it() {
    let gitea = Gitea::start();
    gitea.require_signed_commits("auto/**");
    let key = format!("signing_key_file = {:?}", gitea.signing_key_file());
    let login = format!(
        "token_file = {:?}\nauthor = {:?}\nforge = 'gitea'",
        gitea.token_file(),
        Gitea::AUTHOR
    );
    let mut site = Setup::new().url(gitea.url()).connection(&format!("{login}\n#{key}")).start();

    let unsigned = site.fails(&titled("echo >one", "First"));
    assert_mentions(text(&unsigned["summary"]), "unverified");
    assert_eq!(gitea.get("/pulls"), json!([]));

    site.reload("#signing", "signing");
    let first = lands(&site, &unsigned);
    let commit = gitea.get(&format!("/git/commits/{}", text(&first["committedSha"])));
    assert_eq!(commit["commit"]["verification"]["verified"], true, "{commit}");

    let fields = json!({"title": "Second", "body": "Why.", "draft": true, "labels": ["bot"]});
    let second = site.passes(&Step::shell("echo >two").with("pullRequest", fields));
    assert_eq!(second["pullRequest"], first["pullRequest"]);
    let pulls = gitea.get("/pulls");
    let [pull] = pulls.as_array().unwrap().as_slice() else { panic!("{pulls}") };
    assert_eq!(second["pullRequest"], json!({"number": pull["number"], "url": pull["html_url"]}));
    assert_eq!(
        (&pull["title"], &pull["labels"][0]["name"]),
        (&json!("WIP: Second"), &json!("bot"))
    );
}

#[test]
fn a_later_step_updates_the_pull_request_on_github_and_gitlab_and_its_text_is_masked() {
    for (kind, imitates) in [("github", Imitates::GitHub), ("GitLab", Imitates::GitLab)] {
        let forge = StandIn::http(imitates);
        let setup = setup(kind, &forge, "").team("secrets.TOKEN.file = 'token'");
        let site = setup.start_with(|launch| launch.file("token", SECRET));
        assert_eq!(site.passes(&titled("true", "No branch yet")).get("pullRequest"), None);
        let first = site.passes(&titled("echo >one", "First"));

        let fields = json!({"title": SECRET, "body": SECRET, "labels": [SECRET]});
        let second = site
            .passes(&Step::shell("true").with("pullRequest", fields).with("secrets", ["TOKEN"]));
        assert_eq!(second["pullRequest"], first["pullRequest"]);
        let pulls = forge.pulls();
        let [pull] = pulls.as_slice() else { panic!("{} pull requests", pulls.len()) };
        assert_eq!(
            [&*pull.head, &pull.base, &pull.title, &pull.body, &pull.labels[0]],
            [BRANCH, "main", "***", "***", "***"]
        );
        assert_eq!(site.audit().last().unwrap()["pullRequest"], first["pullRequest"]["url"]);
    }
}

#[test]
fn a_step_gets_no_pull_request_for_a_branch_that_is_not_its_own_or_is_the_base() {
    let forge = StandIn::http(Imitates::GitHub);
    let mut site = setup("github", &forge, "push_branches = ['**']").start();
    let refusal = |site: &Site, step: Step| text(&site.fails(&step)["summary"]).to_owned();
    site.remote.commit(BRANCH, &[("theirs", "")]);
    assert_mentions(&refusal(&site, titled("true", "Theirs")), "someone else's");
    let main = site.remote.tip("main");
    assert_mentions(
        &refusal(&site, titled("echo >new", "Base").with("branch", "main")),
        "merged into",
    );
    assert_eq!(site.remote.tip("main"), main);
    site.passes(&titled("echo >new", "Not pushed").with("push", false));

    site.passes(&Step::shell("echo >new"));
    site.reload("['**']", "['other']");
    assert_mentions(&refusal(&site, titled("true", "Forbidden")), "push_branches");
    assert!(forge.pulls().is_empty());
    site.reload("['other']", "['**']");
    site.passes(&titled("true", "Allowed"));
    assert_eq!(titles(&forge), ["Allowed"]);
}

#[test]
fn a_failure_of_the_forge_still_shows_the_commit_and_a_retry_adds_only_the_pull_request() {
    let forge = StandIn::http(Imitates::GitHub);
    let site = setup("github", &forge, "").start();
    let step = titled("echo line >>log", "Title");
    forge.fail_next("POST", "/pulls", Fault::RateLimit(3600));
    let failed = site.submit_with_key("k", &step).answer().ok();
    let verdict = ["passed", "persisted", "retryable"].map(|field| failed[field].clone());
    assert_eq!(verdict, [false, true, true].map(Value::from), "{failed}");
    assert_eq!(failed["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert_mentions(text(&failed["summary"]), "was pushed, but the pull request failed");

    forge.fail_next("POST", "/pulls", Fault::RateLimit(1));
    let retry = site.submit_with_key("k", &step).answer().ok();
    assert_eq!((&retry["passed"], &retry["committedSha"]), (&json!(true), &failed["committedSha"]));
    assert_eq!((new_commits(&site), titles(&forge)), (1, vec!["Title".to_owned()]));

    forge.fail_next("GET", "/pulls", Fault::RateLimit(3600));
    assert_eq!(site.fails(&step).get("retryable"), None, "a step with no key would land twice");
}

#[test]
fn a_crash_between_the_push_and_the_pull_request_ends_in_one_of_each() {
    let forge = StandIn::http(Imitates::GitHub);
    let mut site = setup("github", &forge, "").start();
    let step = titled("echo line >>log", "Title");
    forge.fail_next("POST", "/pulls", Fault::RateLimit(50));
    let _call = site.submit_with_key("k", &step);
    wait_for(|| match forge.requests().iter().any(|request| request.method == "POST") {
        true => Ok(()),
        false => Err("no pull request has been asked for".into()),
    });
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    let commit = site.remote.tip(BRANCH).unwrap();
    assert_mentions(text(&site.job(&site.jobs()[0]["id"])["error"]["message"]), &commit);

    let retry = site.submit_with_key("k", &step).answer().ok();
    assert_eq!(
        (&retry["committedSha"], &retry["pullRequest"]["number"]),
        (&json!(commit), &json!(1))
    );
    assert_eq!((new_commits(&site), forge.pulls().len()), (1, 1));
}

#[test]
fn a_repeated_push_can_add_the_pull_request_and_does_not_replace_a_closed_one() {
    let forge = StandIn::http(Imitates::GitLab);
    let site = setup("gitlab", &forge, "").start();
    let step = super::fixture::stored(&site, "echo >new");
    assert_eq!(lands(&site, &step).get("pullRequest"), None);
    let ask = || push(&site, &step, json!({"pullRequest": {"title": "Later"}})).ok();
    let first = ask();
    forge.close(1);
    assert_eq!(ask()["pullRequest"], first["pullRequest"]);
    assert_eq!((new_commits(&site), titles(&forge)), (1, vec!["Later".to_owned()]));
}

#[test]
fn a_commit_that_has_landed_gets_its_pull_request_only_if_that_is_confirmed() {
    let forge = StandIn::http(Imitates::GitHub);
    let site = setup("github", &forge, "").start();
    let step = stored(&site, "echo >one");
    lands(&site, &step);

    let mut fields = json!({"pullRequest": {"title": "Late"}, "confirmPush": true});
    let unconfirmed = push(&site, &step, fields.clone()).ok();
    assert_mentions(text(&unconfirmed["summary"]), "no caller followed the job");
    assert_eq!(titles(&forge), [""; 0]);

    fields["confirmPush"] = json!(false);
    push(&site, &step, fields).ok();
    assert_eq!(titles(&forge), ["Late"]);
}

#[test]
fn the_api_is_reached_through_the_proxy_and_only_under_a_trusted_authority() {
    let forge = StandIn::https(Imitates::GitHub);
    let proxy = Tinyproxy::start("127.0.0.1 forge.example.com");
    let direct = settings("github", &forge);
    let named =
        direct.replace("127.0.0.1", "forge.example.com").replace("localhost", "forge.example.com");
    let login = format!("api_token_file = {:?}", forge.token_file());
    let network = format!(
        "[network]\nproxy = {:?}\nproxy_auth_file = 'login'\n#ca_file = {:?}",
        proxy.url(),
        forge.ca_file()
    );
    let mut site = Setup::new()
        .connection(&format!("{named}{login}"))
        .tables(&network)
        .start_with(|launch| launch.file("login", Tinyproxy::LOGIN));

    let refused = site.fails(&titled("echo >one", "Title"));
    assert_mentions(text(&refused["summary"]), "certificate is not trusted");
    assert!(forge.requests().is_empty());

    site.reload("#ca_file", "ca_file");
    site.passes(&titled("true", "Title"));
    assert_eq!(titles(&forge), ["Title"]);
    assert!(proxy.asked().iter().any(|asked| asked.contains("forge.example.com")));
}

#[test]
fn a_github_app_fetches_pushes_and_opens_with_one_token_until_that_is_refused() {
    let forge = StandIn::http(Imitates::GitHub);
    let remote = repository();
    let server = HttpServer::http(&remote);
    server.require_token(&StandIn::app_token(1));
    let app = format!(
        "github_app = {{ id = {}, key_file = {:?} }}",
        StandIn::APP_ID,
        forge.install_app()
    );
    let site = Setup::on(remote)
        .url(server.url())
        .connection(&(settings("github", &forge) + &app))
        .start();

    site.passes(&titled("echo >one", "First"));
    site.passes(&titled("echo >two", "Second"));
    assert_eq!((forge.app_token_count(), titles(&forge)), (1, vec!["Second".to_owned()]));

    server.require_token(&StandIn::app_token(2));
    let refusal = site.run(&Step::shell("echo >three")).error("CHECKOUT_FAILED");
    assert!(!refusal.contains(&StandIn::app_token(1)), "{refusal}");
    site.passes(&Step::shell("echo >three"));
}

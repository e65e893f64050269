//! Real clients, unchanged, use a key that they never hold.

use std::fs;
use std::path::Path;

use sandstep_testkit::git::Authority;
use sandstep_testkit::net::{Dns, isolated};
use sandstep_testkit::{ApiServer, Image, python_with};
use serde_json::Value;

use crate::company::Company;
use crate::images::{GO, JAVA};
use crate::projects;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

const KEY: &str = ApiServer::KEY;
/// `me:KEY` in base64.
const LOGIN: &str = "Basic bWU6Zml4dHVyZS1LZXktOWYyN2MxZDRlOGIzNWE2MA==";
const API_TEAM: &str = "
    egress = ['api.example.com', 'plain.example.com']
    ca_file = 'ca.pem'
    credentials.OPENAI_API_KEY = { file = 'key', hosts = ['api.example.com'] }
    credentials.ANTHROPIC_API_KEY = { file = 'key', hosts = ['api.example.com'] }
    requests.'api.example.com' = ['GET /**', 'POST /v1/**']";

/// Runs a script beside the stand-in API, and returns its lines, with `*` for either placeholder.
/// The key must have reached the server, and not the step.
fn run_with_api(image: &str, script: &str) -> Vec<String> {
    let authority = Authority::generate();
    let server = ApiServer::start("11.0.0.1", &authority);
    let dns = Dns::serve("127.0.0.1:0");
    dns.set("api.example.com", &["11.0.0.1"]);
    dns.set("plain.example.com", &["11.0.0.1"]);
    let site: Site = Setup::new().team(API_TEAM).start_with(|launch| {
        launch
            .file("ca.pem", fs::read(authority.ca_file()).expect("read the authority"))
            .file("key", KEY)
            .arg(format!("--dns-upstream={}", dns.address()))
    });
    let script =
        format!("({script}) >~/out; sed \"s/$OPENAI_API_KEY/*/; s/$ANTHROPIC_API_KEY/*/\" ~/out");
    let step = Step::shell(&script)
        .image(image)
        .with("network", "egress")
        .with("credentials", vec!["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]);
    let printed = site.printed(&step);
    let requests = Value::from(server.take_requests()).to_string();
    assert!(requests.contains(KEY) && !requests.contains("sandstep_"), "{requests}");
    printed.lines().map(String::from).collect()
}

#[test]
fn pythons_clients_and_the_openai_and_anthropic_sdks_stream_with_a_placeholder() {
    // This needs the machine's own network.
    let python = python_with("clients");
    isolated(|| {
        let lib = Path::new(&python).ancestors().nth(2).expect("the environment").join("lib");
        let version = fs::read_dir(lib).expect("list it").flatten().next().expect("one version");
        let image = Image::python()
            .host_tree_at(version.path().join("site-packages"), "/opt/clients", &["__pycache__"])
            .file("/opt/client.py", include_str!("../../testkit/clients/client.py"))
            .env("PYTHONPATH", "/opt/clients")
            .build("python-clients");
        let lines = run_with_api(
            &image,
            "python /opt/client.py requests httpx websockets openai anthropic",
        );
        let expected = [
            "403 Bearer *",
            "HTTP/2 Bearer *",
            "Bearer * hello",
            "hello Bearer *",
            "hello Bearer *",
        ];
        assert_eq!(lines, expected);
    });
}

#[test]
fn gos_client_speaks_http2_with_a_placeholder() {
    const PROGRAM: &str = r#"package main
        import ("fmt"; "io"; "net/http"; "os")
        func main() {
            request, _ := http.NewRequest("GET", "https://api.example.com/drip?coding=gzip", nil)
            request.Header.Set("Authorization", "Bearer "+os.Getenv("OPENAI_API_KEY"))
            answer, err := http.DefaultClient.Do(request)
            if err != nil { panic(err) }
            body, _ := io.ReadAll(answer.Body)
            fmt.Println(answer.Proto, string(body))
        }"#;
    isolated(|| {
        let lines = run_with_api(&GO, &format!("cd; echo '{PROGRAM}' >main.go; go run main.go"));
        assert_eq!(lines, ["HTTP/2.0 Bearer *"]);
    });
}

#[test]
fn java_trusts_the_steps_authority_and_the_ca_file() {
    const PROGRAM: &str = r#"import java.net.*; import java.net.http.*;
        class Main {
            public static void main(String[] arguments) throws Exception {
                var request = HttpRequest.newBuilder(URI.create("https://api.example.com/drip"))
                    .header("Authorization", System.getenv("ANTHROPIC_API_KEY")).build();
                var answer = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
                System.out.println(answer.version() + " " + answer.body());
                System.out.write(URI.create("https://plain.example.com/").toURL().openStream().readAllBytes());
            }
        }"#;
    isolated(|| {
        let script = format!(
            "cd; echo '{PROGRAM}' >Main.java; java Main.java 2>log || cat log
             if JAVA_TOOL_OPTIONS= java Main.java 2>log; then exit 1; fi; grep -om1 'PKIX path building failed' log
             keytool -list -storepass changeit -keystore ${{JAVA_TOOL_OPTIONS#*=}} 2>&1 | grep -c '^authority-[01],'"
        );
        assert_eq!(
            run_with_api(&JAVA, &script),
            ["HTTP_2 *", "hello 0", "PKIX path building failed", "2"]
        );
    });
}

/// Puts the registry under the manual's recipe, and makes it ask for `authorization`.
fn lock_registry(company: &mut Company, authorization: &str) {
    let page = include_str!("../../docs/credentials.md");
    let (_, section) = page.split_once("# Downloads from a registry").expect("the heading");
    let recipe = section.split("```").nth(1).expect("a block");
    let settings = recipe.lines().skip(2).filter(|line| !line.starts_with("egress"));
    let settings = settings.collect::<Vec<_>>().join("\n").replace("secrets/", "");
    let key_file = company.site.runner.policy_file().with_file_name("registry-token");
    fs::write(key_file, KEY).expect("write the key");
    company.site.reload("caches = true", &settings);
    company.packages.require_authorization(authorization);
}

fn with_token(company: &Company, command: &str) -> Step {
    company.step(command).with("credentials", vec!["REGISTRY_TOKEN"]).with("push", false)
}

#[track_caller]
fn assert_downloads(company: &Company, command: &str) {
    company.site.passes(&with_token(company, command));
    assert_mentions(&company.packages.take_downloads().concat(), "/double/");
}

#[test]
fn npm_downloads_with_a_placeholder_and_cannot_publish() {
    isolated(|| {
        let mut company = projects::node();
        lock_registry(&mut company, &format!("Bearer {KEY}"));
        let login = "npm config set //packages.example.com/npm/:_authToken=$REGISTRY_TOKEN";
        assert_downloads(&company, &format!("{login} && npm ci --no-audit"));
        let publish = format!("{login} && npm pkg set version=1.0.0 && npm publish");
        let refused = company.site.fails(&with_token(&company, &publish));
        assert_mentions(text(&refused["summary"]), "add \"PUT /npm/site\"");
    });
}

#[test]
fn pip_downloads_with_a_placeholder_in_its_index_url() {
    isolated(|| {
        let mut company = projects::python();
        lock_registry(&mut company, LOGIN);
        company.site.fails(&with_token(&company, "pip install --no-input double"));
        let index = "https://me:$REGISTRY_TOKEN@packages.example.com/python/";
        assert_downloads(&company, &format!("pip install --index-url {index} double"));
    });
}

#[test]
fn go_downloads_with_a_placeholder_in_its_netrc() {
    isolated(|| {
        let mut company = projects::go();
        lock_registry(&mut company, LOGIN);
        let login = "echo machine packages.example.com login me password $REGISTRY_TOKEN >~/.netrc";
        assert_downloads(&company, &format!("{login} && go mod download"));
    });
}

#[test]
fn cargo_downloads_with_a_placeholder_as_its_token() {
    isolated(|| {
        let mut company = projects::rust();
        lock_registry(&mut company, KEY);
        let login = "CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS=cargo:token \
                     CARGO_REGISTRIES_COMPANY_TOKEN=$REGISTRY_TOKEN";
        assert_downloads(&company, &format!("{login} cargo fetch --locked"));
    });
}

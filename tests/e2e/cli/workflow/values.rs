//! What becomes of values on their way through a run: long ids, line ends, and a great many objects.

use serde_json::{Value, json};

use super::{CATALOG, SPEC, end, in_sequence, node, nodes_of};
use crate::cli::user::{Run, User};
use crate::site::{assert_mentions, text};
use crate::step::busybox;

const ID: u64 = 1234567890123456789;

fn in_busybox(user: &User, args: &[&str]) -> std::process::Command {
    user.run_catalog(&[&["--allow-image", busybox()], args].concat())
}

#[test]
fn a_long_id_keeps_its_digits_through_a_step_a_signal_an_answer_and_the_journal() {
    let inputs = json!({"inputs": {"id": {"from": "request.payload"}}});
    let user = User::with_spec(in_sequence(json!({
        "echo": node("containerStep", "echo $CONTAINER_STEP_INPUT", inputs),
    })))
    .with_catalog("");
    let nodes = nodes_of(&mut in_busybox(&user, &["--input", &ID.to_string()]));
    assert_eq!(nodes["echo"]["output"]["result"], json!({"id": ID}));

    let user = User::with_spec(json!({
        "wait": {"type": "signal", "name": "go", "timeout": "1h", "onReceive": "ask", "onTimeout": "end"},
        "ask": {
            "type": "humanInput", "title": "Which?", "timeout": "1h", "onSubmit": "all", "onTimeout": "end",
            "fields": [{"key": "id", "label": "Id", "type": "number"}],
        },
        "all": {"type": "set", "next": "end", "values": {
            "context.ids.input": {"from": "request.payload"},
            "context.ids.signal": {"from": "nodes.wait.output"},
            "context.ids.answer": {"from": "nodes.ask.output.value.id"},
        }},
        "end": end("context.ids"),
    }));
    user.sandstep(&["run", SPEC, "--detach", "--input", &ID.to_string()]).exits(0);
    user.on_latest_run("signal", &["go", "--input", &(ID + 1).to_string()]).exits(0);
    user.on_latest_run("answer", &["--field", &format!("id={}", ID + 2)]).exits(0);
    let ids = json!({"input": ID, "signal": ID + 1, "answer": ID + 2});
    assert_eq!(user.latest_run()["result"]["value"], ids);
}

#[test]
fn a_catalog_saved_on_windows_gives_its_steps_plain_line_ends() {
    let user = User::with_spec(in_sequence(json!({"a": {"type": "step", "step": "lines"}})));
    let catalog = format!(
        r#"version = 1
[steps.lines]
type = "containerStep"
image = {:?}
env.TEXT = """
a
b"""
command = '''
if true; then
  echo ${{#TEXT}}
fi
'''
"#,
        busybox()
    );
    user.write(CATALOG, catalog.replace('\n', "\r\n"));
    let nodes = nodes_of(&mut in_busybox(&user, &[]));
    assert_eq!(nodes["a"]["output"], 3, "{nodes}");
}

#[test]
fn json_with_too_many_values_is_refused_as_an_input_and_as_a_result() {
    const LISTS: usize = 1_500_000;
    let print = format!("echo [; yes [], | head -n {LISTS}; echo 0]");
    let user = User::with_spec(in_sequence(json!({"a": node("containerStep", &print, json!({}))})))
        .with_catalog("");
    user.write("many.json", format!("[{}0]", "[],".repeat(LISTS)));
    let refused = in_busybox(&user, &["--input=@many.json"]).exits(2);
    assert_mentions(&refused.stderr, "160 MiB of memory");

    // The same text is no burden as one string.
    user.write("one.json", Value::from("[],".repeat(LISTS)).to_string());
    let nodes = nodes_of(&mut in_busybox(&user, &["--input=@one.json"]));
    assert_mentions(text(&nodes["a"]["error"]), "160 MiB of memory");
}

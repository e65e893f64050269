"""An agent that fixes a failing test, and opens a pull request. It never holds the model's key.

Run it with --help. agent-policy.toml is its policy, and docs/python.md explains it.
"""

import argparse
import json
import sys
from typing import Any

from sandstep import Client, Session
from sandstep.errors import InvalidRequest

PROMPT = "Fix the code so that `{}` passes. Do not change the tests. Then say what you did.\n\n{}"
ARGUMENTS = {"type": "object", "properties": {"script": {"type": "string"}}, "required": ["script"]}
SHELL = {"name": "shell", "description": "Run a script in the repository", "parameters": ARGUMENTS}
TOOLS = [{"type": "function", "function": SHELL}]
# $MODEL_KEY holds a placeholder. The runner puts the key in its place as the request leaves.
CURL = """curl --silent --show-error --fail-with-body --json @request.json \
    --header "Authorization: Bearer $MODEL_KEY" "$API/chat/completions" """


def ask(model: Session, name: str, messages: list[Any]) -> Any:
    request = {"model": name, "messages": messages, "tools": TOOLS}
    model.write_file("request.json", json.dumps(request))
    answer = model.exec(CURL)
    if answer.exit_code != 0:
        sys.exit(f"The model gave no answer: {answer.stderr}{answer.stdout}")
    return json.loads(answer.stdout)["choices"][0]["message"]


def run(work: Session, script: str) -> tuple[bool, str]:
    """Says whether the script passed, and reports on it for the model."""
    ran = work.exec(["sh", "-c", script], timeout_ms=300_000)
    print(f"{script!r} exited with {ran.exit_code}", file=sys.stderr)
    report = f"Exit code {ran.exit_code}\n{ran.stdout[-8000:]}{ran.stderr[-8000:]}"
    return ran.exit_code == 0, report


def use_tool(work: Session, call: Any) -> dict[str, str]:
    try:
        _, report = run(work, str(json.loads(call["function"]["arguments"])["script"]))
    except (ValueError, KeyError, TypeError, InvalidRequest) as error:
        report = f"That is no valid call of `shell`: {error!r}"
    return {"role": "tool", "tool_call_id": call["id"], "content": report}


def fix(work: Session, model: Session, options: argparse.Namespace) -> str:
    """Returns the model's account of its fix, once the tests pass."""
    passed, report = run(work, options.test)
    if passed:
        sys.exit("The tests pass already.")
    messages: list[Any] = [{"role": "user", "content": PROMPT.format(options.test, report)}]
    for _ in range(options.turns):
        reply = ask(model, options.model, messages)
        messages.append(reply)
        if reply.get("tool_calls"):
            messages += [use_tool(work, call) for call in reply["tool_calls"]]
            continue
        # The model says that it is done. The tests decide.
        passed, report = run(work, options.test)
        if passed:
            return reply["content"] or ""
        messages.append({"role": "user", "content": f"The tests still fail.\n\n{report}"})
    sys.exit(f"No fix within {options.turns} turns. The job {work.id} keeps the attempt.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["socket", "connection", "image", "branch", "test", "api", "model"]:
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--turns", type=int, default=30)
    options = parser.parse_args()

    client = Client(options.socket)
    common = {"connection": options.connection, "image": options.image}
    # The model's scripts run in `work`, which has neither a network nor the placeholder.
    with (
        client.session(**common, branch=options.branch) as work,
        client.session(
            **common, network="egress", credentials=["MODEL_KEY"], env={"API": options.api}
        ) as model,
    ):
        account = fix(work, model, options)
        title = "Fix the failing tests"
        pushed = work.commit(message=title, pull_request={"title": title, "body": account})
    if pushed.pull_request is None:
        sys.exit(f"No pull request was opened: {pushed.summary}")
    print(pushed.pull_request.url)


if __name__ == "__main__":
    main()

"""Writes the package's generated files: its types, and the blocking client.

Run it after a change to `docs/openapi.json` or to `src/sandstep/_async`.
With `--check` it writes nothing, and fails if a file is out of date.
"""

import argparse
import json
import re
import sys
from pathlib import Path

import types_from_openapi

PACKAGE = Path(__file__).resolve().parents[1] / "src/sandstep"
DESCRIPTION = Path(__file__).resolve().parents[3] / "docs/openapi.json"

# Each of these becomes the module of the same name in `_sync`.
ASYNC_MODULES = ["client.py", "connection.py", "session.py", "stream.py"]
TO_BLOCKING = [
    (r"\basync (def|with|for)\b", r"\1"),
    (r"\bawait ", ""),
    (r"\b(Abstract)?Async([A-Z])", r"\1\2"),
    (r"\basynccontextmanager\b", "contextmanager"),
    (r"\bhandle_async_request\b", "handle_request"),
    (r"\b(__)?a(enter__|exit__|iter__|close|read|iter_bytes)\b", r"\1\2"),
    # An import may now name the same thing twice.
    (r"(?m)^(from \S+ import )(\w+), (.*\b\2)$", r"\1\3"),
]


def blocking(source: str) -> str:
    for pattern, replacement in TO_BLOCKING:
        source = re.sub(pattern, replacement, source)
    return source


def generated_files(description_file: Path) -> dict[str, str]:
    description = json.loads(description_file.read_text(encoding="utf-8"))
    notice = "# tools/generate.py writes this file from {}. Do not edit it.\n".format
    files = {
        "models.py": notice("docs/openapi.json") + types_from_openapi.models(description),
        "options.py": notice("docs/openapi.json") + types_from_openapi.options(description),
        "events.py": notice("docs/openapi.json") + types_from_openapi.events(description),
    }
    for name in ASYNC_MODULES:
        source = (PACKAGE / "_async" / name).read_text(encoding="utf-8")
        files[f"_sync/{name}"] = notice(f"_async/{name}") + blocking(source)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--description", type=Path, default=DESCRIPTION)
    arguments = parser.parse_args()
    for name, text in generated_files(arguments.description).items():
        if not arguments.check:
            (PACKAGE / name).write_text(text, encoding="utf-8")
        elif (PACKAGE / name).read_text(encoding="utf-8") != text:
            sys.exit(f"{name} is out of date; run python3 clients/python/tools/generate.py")


if __name__ == "__main__":
    main()

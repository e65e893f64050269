"""Sessions of a real runner, through the blocking client."""

import io
import tracemalloc
from itertools import repeat

import pytest

from sandstep import Client, Session
from sandstep.errors import Conflict, FileError, SessionClosed
from sandstep.events import CommandEvent, StdoutEvent


def test_exec_takes_a_script_or_arguments(session: Session) -> None:
    script = "echo $a_b $PWD; cat; printf '\\377' >&2; exit 3"
    ran = session.exec(script, cwd="src", env={"a_b": "1"}, stdin="in")
    assert (ran.stdout, ran.stderr, ran.exit_code) == ("1 /workspace/repo/src\nin", "\ufffd", 3)
    assert session.exec(("echo", "$HOME; *")).stdout == "$HOME; *\n"
    assert session.exec(["./README.md"]).start_error == "EACCES"
    assert session.exec("sleep 999", timeout_ms=1).timed_out


def test_streamed_output_keeps_unicodes_line_breaks(session: Session) -> None:
    text = "a\u2028b\x85c\rd" * 20_000
    with session.stream_exec(["cat"], stdin=text) as stream:
        assert "".join(event.data for event in stream if isinstance(event, StdoutEvent)) == text
        assert stream.result().exit_code == 0


def test_leaving_a_stream_kills_its_command(session: Session) -> None:
    with session.stream_exec("echo started; sleep 999") as stream:
        first = next(iter(stream))
        assert isinstance(first, CommandEvent)
        assert next(iter(stream)) == StdoutEvent(data="started\n")
        assert session.command(first.command_id).running
    with session.follow(first.command_id) as followed:
        assert followed.result().signal == "SIGKILL"


def test_a_background_command_takes_bytes_and_can_be_killed(session: Session) -> None:
    reader = session.exec("od -An -tx1", open_stdin=True, background=True).command_id
    sleeper = session.exec("sleep 999", background=True).command_id
    assert session.send_input(reader, b"\0") == 1
    session.send_input(reader, b"\xff", close=True)
    with session.follow(reader) as stream:
        stream.result()
    assert session.command(reader).stdout == " 00 ff\n"
    with pytest.raises(Conflict, match="INPUT_CLOSED"):
        session.send_input(reader, "late")
    assert [command.running for command in session.commands()] == [False, True]
    assert session.kill(sleeper).signal == "SIGKILL"


def test_a_terminal_can_be_resized(session: Session) -> None:
    shell = session.exec("read a; stty size", terminal={"rows": 9, "columns": 9}, background=True)
    session.resize(shell.command_id, rows=5, columns=77)
    session.send_input(shell.command_id, "\r")
    with session.follow(shell.command_id) as stream:
        stream.result()
    assert "5 77" in session.command(shell.command_id).stdout


def test_files_keep_their_names_and_bytes(session: Session) -> None:
    name = "a b+c&d=e#f?%41\né"
    file = io.BytesIO(bytes(range(256)))
    file.seek(6)
    assert session.write_file(f"new/{name}", file) == 250
    assert session.read_file(f"new/{name}") == bytes(range(6, 256))
    assert [entry.name for entry in session.list_directory("new").entries] == [name]
    assert session.write_file("empty", "") == 0
    with pytest.raises(FileError, match="FILE_NOT_FOUND"):
        session.read_file("missing")
    # The refusal comes while the upload is still under way.
    with pytest.raises(FileError, match="IS_A_DIRECTORY"):
        session.write_file("src", bytes(8 << 20))


def test_a_large_file_moves_with_flat_memory(session: Session) -> None:
    tracemalloc.start()
    try:
        written = session.write_file("/workspace/home/large", repeat(bytes(1 << 20), 64))
        with session.stream_file("/workspace/home/large") as chunks:
            read = sum(map(len, chunks))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert written == read == 64 << 20
    assert peak < 8 << 20


def test_changes_are_shown_and_committed(session: Session) -> None:
    session.write_file("first", "é\n")
    assert "+é".encode() in session.diff()
    assert session.commit(message="Add the first").files_changed == ["first"]
    with session.stream_diff() as chunks:
        assert b"".join(chunks) == b""
    session.exec("touch second")
    with session.stream_commit() as stream:
        assert stream.result().files_changed == ["second"]


def test_an_exception_closes_the_session_and_its_work_goes_on_in_another(
    client: Client, image: str, branch: str
) -> None:
    with pytest.raises(KeyError):
        with client.session(connection="site", image=image, branch=branch) as session:
            assert session.info in client.sessions()
            client.attach(session.id).write_file("work", "kept")
            raise KeyError
    with pytest.raises(SessionClosed):
        session.exec("true")
    with client.session(from_job=session.id) as resumed:
        assert resumed.read_file("work") == b"kept"

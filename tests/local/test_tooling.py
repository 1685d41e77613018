"""What `make local` does around the model. None of this needs Ollama."""

import contextlib
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from local.process import free_port, serving
from pytest_eai.records.errors import EaiError

ROOT = Path(__file__).parents[2]
HOLD_A_SERVER = """
import sys, time
from local.process import run_command, serving

def main():
    port = sys.argv[1]
    # The listener is the shell's child, as Ollama's runners are its server's.
    listen = f'"$0" -m http.server --bind 127.0.0.1 {port} & wait'
    with serving(["sh", "-c", listen, sys.executable], f"http://127.0.0.1:{port}/"):
        print("ready", flush=True)
        time.sleep(60)

run_command(main)
"""


def test_without_ollama_it_says_how_to_install_it(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "local"],
        cwd=ROOT,
        env={"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 4
    assert done.stderr.startswith("ollama is not on PATH")
    assert "micromamba create" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_stops_its_server_and_the_children(number):
    port = free_port()
    command = [sys.executable, "-c", HOLD_A_SERVER, str(port)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "ready\n"
        with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
            holder.send_signal(number)
            assert holder.wait() == 2
            with contextlib.suppress(ConnectionResetError):
                assert connection.recv(1) == b""  # a listener that lived on would time out


def test_a_server_that_dies_at_once_is_reported_with_its_log():
    command = [sys.executable, "-c", "raise SystemExit('no such model')"]
    url = f"http://127.0.0.1:{free_port()}/"
    with pytest.raises(EaiError, match="did not start:\nno such model"), serving(command, url):
        pytest.fail("the block must not run")

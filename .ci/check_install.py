"""Smoke-test a new install of headctl, outside the checkout. Usage: check_install.py BIN_DIR"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener


def check_firmware_command(executable: Path, working_directory: Path) -> None:
    subprocess.run([executable, "firmware", "sketch"], cwd=working_directory, check=True)
    sketch_path = working_directory / "sketch/headctl_servos/headctl_servos.ino"
    assert "void loop()" in sketch_path.read_text()


def check_run_command(executable: Path, working_directory: Path, is_first_launch: bool) -> None:
    """Check that `headctl run` serves each asset of its page, tracks, and exits with code 0."""
    opener = build_opener(ProxyHandler({}))
    command = [executable, "run", "--port", "0", "--state-dir", "state"]
    with subprocess.Popen(
        command, cwd=working_directory, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            startup_lines = []
            for line in process.stderr:
                startup_lines.append(line)
                if line.startswith("Serving"):
                    break
            startup_log = "".join(startup_lines)
            assert startup_log.startswith("Compiling") == is_first_launch, startup_log
            base_url = re.search(r"http://\S+", startup_log)[0]
            html = opener.open(base_url).read().decode()
            for asset_path in re.findall(r'"(/page/[^"]+)"', html):
                assert opener.open(base_url + asset_path).read()
            assert any(line.startswith("tracking") for line in process.stderr)
        finally:
            process.terminate()
    assert process.returncode == 0


def main() -> None:
    executable = Path(sys.argv[1]).absolute() / "headctl"
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_firmware_command(executable, Path(temporary_directory))
        for is_first_launch in (True, False):
            check_run_command(executable, Path(temporary_directory), is_first_launch)
    print("The installed headctl learns, serves its page and writes its firmware.")


if __name__ == "__main__":
    main()

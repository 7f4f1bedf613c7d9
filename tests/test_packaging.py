import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_works_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    venv.create(home := tmp_path / "venv")
    (wheel,) = tmp_path.glob("berth_scheduler-*.whl")
    lock = ROOT / "requirements.lock"
    install = ["--python", home / "bin/python", "install", "--no-compile", "-c", lock, wheel]
    subprocess.run([*pip, *install], check=True)

    def output(command, *arguments):
        return subprocess.check_output(
            [home / "bin" / command, *arguments], cwd=tmp_path, text=True
        )

    assert "cannot be scheduled" in output("berth", "demo")
    assert "Usage: kubectl berth" in output("kubectl-berth", "--help")
    assert str(home) in output("python", "-c", "import berth.live.runner as m; print(m.__file__)")

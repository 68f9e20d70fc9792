import subprocess
import sys

import pytest


def demo(folder, model):
    argv = [sys.executable, "-m", "depute", "demo", str(folder), "--model", model]
    return subprocess.run(argv, capture_output=True, text=True, cwd=folder)


@pytest.mark.heavy
@pytest.mark.timeout(400)
def test_the_demo_asks_the_model_about_each_package_and_shows_its_advice(models, tmp_path):
    for package in ("doors", "locks"):
        (tmp_path / package).mkdir()
        for name in "abc":
            (tmp_path / package / f"{name}.py").write_text(f"def {package}_{name}(x):\n    return 1 if x else 2\n")
    models.scripts["m"] = lambda request: "Oil the doors." if "def doors_a" in request.text else "Pick the locks."

    done = demo(tmp_path, "openai-chat:m")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "Oil the doors." in done.stdout and "Pick the locks." in done.stdout


@pytest.mark.heavy
def test_a_model_that_cannot_be_used_is_refused_before_anything_starts(models, tmp_path):
    done = demo(tmp_path, "nobody:m")

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and "--model" in done.stderr

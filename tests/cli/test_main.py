import re
import sys
from importlib.metadata import version

import pytest

from ssod_jax.cli import main


def test_the_version_is_the_installed_one(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert (stop.value.code, capsys.readouterr().out) == (0, f"ssod {version('ssod-jax')}\n")


@pytest.mark.parametrize("argv", [["predict", "gone.onnx", "a.jpg", "--debug"], ["--debug", "report", "gone"]])
def test_debug_shows_the_traceback_behind_a_message(argv, capsys):
    assert main(argv) == 1
    assert "Traceback" in capsys.readouterr().err
    assert main([word for word in argv if word != "--debug"]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize(
    ("module", "advice"),
    [("onnx_ir", r"pip install '\.\[export\]'$"), ("tensorflow", "tfds-prepare"), ("my_lab", r"by .*test_main\.py")],
)
def test_a_missing_module_is_blamed_on_its_own_extra(module, advice, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr("ssod_jax.cli.report.run", lambda _: __import__(module))
    assert main(["report", "run"]) == 1
    assert re.search(f"needs {module}.*{advice}", capsys.readouterr().err)


def test_a_missing_dependency_is_blamed_on_no_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "markupsafe", None)
    monkeypatch.delitem(sys.modules, "ssod_jax.reports.sweep", raising=False)
    assert main(["report", "run"]) == 1
    assert capsys.readouterr().err.endswith("pip install .\n")

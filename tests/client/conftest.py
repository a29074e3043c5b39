import pytest


@pytest.fixture
def ipython(tmp_path, monkeypatch):
    """A shell that keeps its files out of the home folder."""
    for variable in ("HOME", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
    yield shell
    shell.restore_sys_module_state()

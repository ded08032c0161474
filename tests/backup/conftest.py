import pytest
from git_servers import Server
from harness import need


@pytest.fixture
def server(request, tmp_path):
    need("git")
    with Server(tmp_path / "server", getattr(request, "param", "git")) as started:
        yield started

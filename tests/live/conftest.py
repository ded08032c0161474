import pytest
from live_rig import Rig


@pytest.fixture
def rig(tmp_path, spawn):
    made = Rig(tmp_path / "data", spawn)
    yield made
    made.close()

import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One empty PROMPTMIX_HOME for the run, and none of the developer's own settings."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROMPTMIX_HOME", str(folder))
        for name in ("DATA", "VOCABULARY", "TEMPLATES"):
            patch.delenv(f"PROMPTMIX_{name}", raising=False)
        yield folder


@pytest.fixture(scope="session")
def shared():
    """The folder with the real datasets (`data/`) and the reference's results (`expected/`)."""
    folder = os.environ.get("PROMPTMIX_TEST_DATA")
    if not folder:
        pytest.skip("needs real datasets: set PROMPTMIX_TEST_DATA")
    return Path(folder).resolve()

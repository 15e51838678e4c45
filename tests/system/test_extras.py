import sys

import pytest

from promptmix.system.errors import PromptmixError
from promptmix.system.extras import require_extra

METADATA = """Name: promptmix
Requires-Dist: numpy>=1
Requires-Dist: apache-beam>=2; extra == "beam"
Requires-Dist: torch>=2; extra == "torch"
"""


def test_only_what_is_missing_is_named_with_the_commands_that_install_it(tmp_path, monkeypatch):
    (tmp_path / "promptmix-1.dist-info").mkdir()
    (tmp_path / "promptmix-1.dist-info/METADATA").write_text(METADATA)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    require_extra("beam", "--beam", "json")

    with pytest.raises(PromptmixError) as refusal:
        require_extra("beam", "--beam", "json", "apache_beam")
    assert str(refusal.value) == (
        "--beam needs apache_beam. Run `pip install 'apache-beam>=2'`, "
        "or in a clone of promptmix: pip install '.[beam]'"
    )

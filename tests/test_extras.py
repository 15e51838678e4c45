import sys

import pytest

from promptmix.errors import PromptmixError
from promptmix.extras import require_extra


def test_only_what_is_missing_is_named_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    require_extra("beam", "--beam", "json")

    with pytest.raises(
        PromptmixError, match=r"^--beam needs apache_beam\. .* install '\.\[beam]'$"
    ):
        require_extra("beam", "--beam", "json", "apache_beam")

import shlex

from ..api import sweep as api
from .flags import prints
from .output import say, say_verbatim


@prints(api.sweep)
def sweep(written: api.Sweep) -> None:
    """Write mixtures with other shares, and the commands that train them. It runs nothing."""
    script, folder = (
        shlex.quote(str(written.out / api.COMMANDS_FILE)),
        shlex.quote(str(written.out)),
    )
    say(f"Wrote {written.summary()}. Train them, adding any options of `train`, and fit the runs:")
    say_verbatim(f"  sh {script}\n  promptmix suggest {folder}")

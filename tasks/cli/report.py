from dataclasses import replace

from ..api.report import Report, write_report
from ..examples.limits import T0_LENGTHS
from ..system.errors import counted
from .compare import ARMS
from .flags import EXPERIMENT, Flag, prints
from .output import say_verbatim


@prints(
    write_report,
    results=Flag("RESULTS", kind=list[str]),
    arms=ARMS,
    experiment=replace(EXPERIMENT, default=None),
    inputs_length=Flag(default=T0_LENGTHS["inputs"]),
    targets_length=Flag(default=T0_LENGTHS["targets"]),
)
def report(written: Report) -> None:
    """Chart a mixture or scores on one HTML page.

    For a mixture, it shows each dataset's share, token lengths and sample prompts, and what `check`
    finds; it reads every example, which can take a while. With RESULTS, it compares the models'
    scores on each prompt, and with --arm it draws what `compare` finds. With either, it describes
    a mixture only with -e, --mixture or --model.

    \b
      promptmix report -e sample --out report.html
      promptmix report results/before results/after --out scores.html
    """
    say_verbatim(f"Wrote {written.out}. Open it in a browser.")
    if written.svg:
        say_verbatim(f"Saved {counted(len(written.svg), 'chart')} in {written.svg[0].parent}.")

import re

import typer

from ..api import train as api
from ..system.errors import counted
from ..training.counts import padding_share, run_notes
from .flags import Flag, prints
from .output import print_table, say, say_verbatim


def _two_lengths(text: str) -> list[int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*", text)):
        raise typer.BadParameter("give two numbers, such as 1280,320.", param_hint="--row-lengths")
    return list(map(int, match.groups()))


def _print_counts(counts: dict[str, int]) -> None:
    title = f"Trained on {counted(counts['examples'], 'example')}"
    if "tokens" in counts:
        row = [counts["tokens"], counts["loss_tokens"], f"{padding_share(counts):.1%}"]
        print_table(title, [">Tokens", ">With a loss", ">Padding"], [row])
        if spelled := counts["spelled_special_tokens"]:
            say(f"The data spelled {counted(spelled, 'special token')}, trained as plain text.")
        return
    rows = (
        [
            f"{side}s",
            counts[f"{side}_tokens"],
            f"{padding_share(counts, f'{side}_'):.1%}",
            counts[f"truncated_{side}s"],
        ]
        for side in ("input", "target")
    )
    print_table(title, ["Side", ">Tokens", ">Padding", ">Truncated examples"], rows)


@prints(api.train, row_lengths=Flag(kind=str, parse=_two_lengths))
def train(result: api.TrainResult) -> None:
    """Fine-tune a decoder-only model or a T5 on a mixture.

    Run the same command again to resume from the latest checkpoint, or with more --steps to go
    further. Score the result with `promptmix eval --model DIR`. For a T5, the experiment needs
    the model's vocabulary; the sample has its own, so the second example sets T5's:

    \b
      promptmix train sample_train -e sample --length 256 --steps 20 \\
          --model HuggingFaceTB/SmolLM2-135M-Instruct --out runs/chat
      PROMPTMIX_VOCABULARY=t5 promptmix train sample_train -e sample \\
          --model google-t5/t5-small --out runs/first --steps 20
    """
    _print_counts(result.counts)
    for note in run_notes(result.counts, result.changes):
        say(note)
    if result.evaluations and result.evaluations[-1].scalars():
        ends = {
            item.step: item.scalars() for item in (result.evaluations[0], result.evaluations[-1])
        }
        print_table(
            "Evaluation",
            ["Measure", *(f">Step {step:,}" for step in ends)],
            (
                [name, *(f"{end[name]:.3f}" if name in end else "" for end in ends.values())]
                for name in result.evaluations[-1].scalars()
            ),
        )
    say(f"Training loss of step {result.steps:,} alone: {result.loss:.4f}")
    say_verbatim(f"The model is in {result.out}.")

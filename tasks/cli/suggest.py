import tomlkit

from ..api import suggest as api
from ..system.errors import first_few
from .flags import Flag, prints
from .output import say_verbatim


@prints(api.suggest, runs=Flag("RUNS"))
def suggest(found: api.Suggestion) -> None:
    """Predict better shares from a sweep's runs, and print them as TOML."""
    notes = [
        f"Fitted to {found.runs:,} runs, for the mean of {first_few(found.losses)!r}.",
        f"{found.summary()}.",
        f"Cross-validated rank correlation {found.rank_correlation:.2f}.",
    ]
    notes += ["The gain is within noise: these runs give no reason to change."] * found.within_noise
    (shares := tomlkit.inline_table()).update(found.shares)
    say_verbatim("".join(f"# {note}\n" for note in notes) + f"shares = {shares.as_string()}")

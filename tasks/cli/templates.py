import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from ..authoring.template_search import (
    FoundTemplate,
    libraries_of,
    list_templates,
    pick_template,
    promptsource_advice,
)
from ..experiment.files import ExperimentFiles, experiment_by_default
from ..prompts.library import TemplateLibrary
from ..system.errors import counted
from .flags import Flag, with_flags
from .output import print_json, print_table, say, say_verbatim, warn


@with_flags(
    dataset=Flag("DATASET"),
    location=Flag("--from"),
    name=Flag("--as"),
)
def templates(
    dataset: str | None = None,
    search: str | None = None,
    location: str | None = None,
    copy: str | None = None,
    to: str | None = None,
    name: str | None = None,
    experiment: str | None = None,
    as_json: bool = False,
) -> None:
    """List or search the templates of any dataset, or copy one to yours.

    \b
      promptmix templates glue/mrpc
      promptmix templates --search "movie review"
      promptmix templates imdb --from promptsource-0.1.0 \\
        --copy "Reviewer Enjoyment" --to reviews -e my.csv

    Args:
        dataset: Such as imdb, glue/mrpc, glue or a glob. [default: list the datasets]
        search: Show only templates with all these words, ignoring case.
        location: Look in this folder or release, such as promptsource-0.2.3. [default: the
            experiment's locations]
        copy: Copy the template of this name to the dataset given with `to`.
        to: The dataset that gets the copy.
        name: The copy's name. [default: the same]
    """
    if copy is not None and to is None:
        raise typer.BadParameter("it needs --to DATASET.", param_hint="--copy")
    if copy is None and (to is not None or name is not None):
        raise typer.BadParameter("it needs --copy NAME.", param_hint="--to" if to else "--as")
    files = ExperimentFiles.read(experiment or experiment_by_default())
    dataset = dataset and dataset.rstrip("/")
    if location:
        libraries = [TemplateLibrary([location], Path.cwd())]
    else:
        libraries = libraries_of(files, dataset)
    listed = list_templates(libraries, dataset, search)
    if copy is not None and to is not None:
        _copy(files, pick_template(listed, copy), to.rstrip("/"), name, as_json)
    elif as_json:
        print_json({"templates": [_described(each) for each in listed]})
    elif dataset or search:
        for each in listed:
            _print_template(each)
        say(_count(listed))
        if not dataset and (advice := promptsource_advice(libraries)):
            say(advice)
    else:
        counts = Counter((each.dataset, each.location) for each in listed)
        rows = ([label, count, place] for (label, place), count in counts.items())
        print_table(_count(listed), ["Dataset", ">Templates", "Location"], rows)
        advice = promptsource_advice(libraries)
        say(f"To read some, name a DATASET or add --search TEXT. {advice}".rstrip())


def _count(listed: Sequence[FoundTemplate]) -> str:
    datasets = {each.dataset for each in listed}
    return f"{counted(len(listed), 'template')} of {counted(len(datasets), 'dataset')}"


def _described(listed: FoundTemplate) -> dict[str, Any]:
    keys = ("name", "jinja", "answer_choices", "metrics", "original_task", "languages")
    fields = {key: getattr(listed.template, key) for key in (*keys, "path", "line")}
    return {"dataset": listed.dataset, **fields, "location": listed.location}


def _print_template(listed: FoundTemplate) -> None:
    template = listed.template
    say(f"{listed.dataset}: {template.name}", "bold")
    say_verbatim(textwrap.indent(template.jinja.rstrip(), "  "))
    if template.answer_choices:
        say_verbatim(f"Choices: {template.answer_choices}", "cyan")
    metrics, original = ", ".join(template.metrics) or "none", template.original_task
    say(
        f"Metrics: {metrics}. Original task: {'yes' if original else 'no'}. "
        f"From {listed.location}.\n",
        "dim",
    )


def _copy(
    files: ExperimentFiles, source: FoundTemplate, dataset: str, name: str | None, as_json: bool
) -> None:
    from ..authoring.template_copy import copy_template

    copied = copy_template(files, source, dataset, name)
    for warning in copied.warnings:
        warn(warning)
    if as_json:
        print_json(vars(copied) | {"source": _described(source)})
        return
    say_verbatim(f"Added {copied.name!r} to {copied.path}.")
    if copied.carried_over:
        others = counted(len(copied.carried_over), "other template")
        say(f"The file also got {others} of {dataset}, which it would otherwise hide.")
    if copied.tasks:
        if not copied.columns_checked:
            say("Its variables were not compared with the dataset's columns.")
        command = shlex.join(["promptmix", "show", copied.tasks[0], "-e", files.argument()])
        say("Check that its choices and target fit your labels:")
        say_verbatim(f"  {command}")

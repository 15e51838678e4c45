"""Lists tasks under their datasets, by their templates' names, which are far shorter."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..experiment.specs import TaskSpec, task_name
from .layout import Heading
from .output import print_table

FULL_NAMES = "A task's full name has its template in place of the *."


def dataset_and_template(task: TaskSpec) -> tuple[str, str]:
    """Such as `glue/mrpc (glue_mrpc_*_score_eval)` and `same_thing`."""
    dataset, template = task.dataset, task_name(task.prompt.template.name)
    start = task_name(dataset.name, dataset.subset) + "_"
    end = task.name.removeprefix(start + template)
    return f"{dataset.label} ({start}*{end})", template


def print_task_table(
    title: str,
    columns: Sequence[str],
    rows: Iterable[tuple[str, Sequence[object]]],
    tasks: Mapping[str, TaskSpec],
    lesser: Sequence[str] = (),
) -> None:
    """Each row is a name and its cells. A name that `tasks` lacks is printed whole."""
    groups = defaultdict[str, list[Sequence[object]]](list)
    for name, cells in rows:
        if name in tasks:
            dataset, template = dataset_and_template(tasks[name])
            groups[dataset].append([f"  {template}", *cells])
        else:
            groups[""].append([name, *cells])
    lines: list[Sequence[object] | Heading] = [*groups.pop("", ())]
    for dataset, group in groups.items():
        lines += [Heading(dataset), *group]
    first = "Dataset, template" if groups else "Name"
    print_table(title, [first, *columns], lines, lesser, FULL_NAMES if groups else "")

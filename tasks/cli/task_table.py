"""Lists tasks under their datasets, by their templates' names, which are far shorter."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..experiment.specs import TaskSpec, task_name
from .output import print_table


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
) -> None:
    """Each row is a name and its cells. A name that `tasks` lacks is printed whole."""
    groups = defaultdict[str, list[Sequence[object]]](list)
    for name, cells in rows:
        if name in tasks:
            dataset, template = dataset_and_template(tasks[name])
            groups[dataset].append([f"  {template}", *cells])
        else:
            groups[""].append([name, *cells])
    lines = groups.pop("", [])
    for dataset, group in groups.items():
        lines += [[dataset], *group]
    note = "A task's full name has its template in place of the *." * bool(groups)
    print_table(title, ["Dataset, template" if groups else "Name", *columns], lines, note)

import itertools
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from promptmix.prompts.jinja import limits
from promptmix.prompts.jinja.filters import RowDraws
from promptmix.prompts.jinja.program import Program

DOUBLED = "{% set s = namespace(x=START) %}{% for i in range(99) %}{% set s.x = STEP %}{% endfor %}"
RUNAWAYS = [
    "{{ text.__class__.__mro__ }}",
    "{{ cycler.__init__.__globals__.os }}",
    "{{ '{0.__class__.__name__}'.format(text) }}",
    "{% for i in range(10**9) %}{% endfor %}",
    "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
    "{% set x = [1] %}{% for i in x %}{{ x.append(1) }}{% endfor %}",
    "{% for i in range(99999) %}" + "x" * 100_000 + "{% endfor %}",
    "{% macro f(n) %}{% if n %}{{ f(n-1) }}{{ f(n-1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{{ (text * 10**10) }}",
    "{{ ([text] * 10**10) }}",
    "{{ (9 ** (9 ** 9)) }}",
    "{{ text | center(10**10) }}",
    "{{ text.ljust(10**10) }}",
    "{{ [1] | batch(10**10, 0) | list }}",
    "{{ ('%9999999999d' % 1) }}",
    "{{ '%*d' | format(10**10, 1) }}",
    "{{ '{:>{}}'.format(1, 10**10) }}",
    "{{ ('a' * 10**6) | replace('a', 'b' * 10**6) }}",
    "{{ ('a' * 10**6).replace('', 'b' * 10**6) }}",
    "{{ range(99999) | join('b' * 10**6) }}",
    "{{ ('b' * 10**6).join('a' * 10**6) }}",
    "{{ ('\n' * 10**6) | indent(10**6, blank=true) }}",
    "{{ ('%*d' % (10**10, 1)) }}",
    "{{ [text] | map('center', 10**10) | list }}",
    "{{ ('a' * 10**6) | select('in', ['b'] * 10**6) | list }}",
    DOUBLED.replace("START", "text").replace("STEP", "s.x ~ s.x"),
    DOUBLED.replace("START", "text").replace("STEP", "s.x + s.x"),
    DOUBLED.replace("START", "text").replace("STEP", "[s.x, s.x]") + "{{ s.x }}",
    DOUBLED.replace("START", "3").replace("STEP", "s.x * s.x"),
    "{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}",
]
RENDER_UNDER_A_CAP = """
import json, resource, sys
import pyarrow as pa
from promptmix.system.errors import TemplateError
from promptmix.prompts.prompt import Prompt
from promptmix.prompts.renderer import Renderer
from promptmix.prompts.rows import RowBatch
from promptmix.prompts.prompt import Template

batch = RowBatch(pa.table({"text": ["abc"]}), [0], ["text"])
held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 2**29, held + 2**29))
for jinja in json.load(sys.stdin):
    try:
        Renderer(Prompt(Template("t", jinja + "q ||| a", path="t.yaml"))).render(batch)
        print("rendered")
    except TemplateError as error:
        print(str(error).replace("\\n", " "))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is read from /proc")
def test_runaway_templates_are_refused_under_a_memory_cap():
    command = [sys.executable, "-c", RENDER_UNDER_A_CAP]
    messages = subprocess.check_output(command, input=json.dumps(RUNAWAYS), text=True).splitlines()
    for jinja, message in zip(RUNAWAYS, messages, strict=True):
        assert message.startswith("t.yaml:1: template 't'"), jinja[:200]
        assert "implify" in message, jinja[:200]
        assert "MemoryError" not in message, jinja[:200]


def run(jinja, **row):
    return Program(jinja, describe_line=str, draws=RowDraws([])).run(row)


@pytest.mark.parametrize(
    ("expression", "length"),
    [
        ("text | wordwrap(9999)", 10_001),
        ("text | replace('a', 'b', 10**9)", 10_000),
        ("'At 12:999999999 {}'.format(10**9)", 26),
        ("('%d' % 10**9)", 10),
    ],
)
def test_a_large_number_that_is_no_width_costs_nothing(expression, length):
    assert len(run("{{ " + expression + " }}", text="a" * 10_000)) == length


@pytest.mark.parametrize(
    "jinja",
    [
        "{{ lists | sum(start=[]) | length }}",
        "{{ lists | reject('in', lists) | list | length + 1 }}",
        "{% for list in lists %}{{ list | length }}{% endfor %}",
    ],
)
def test_the_time_is_checked_in_loops_and_in_filters_of_quadratic_time(monkeypatch, jinja):
    tick = (count / 20 for count in itertools.count()).__next__
    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=tick, thread_time=tick))

    assert run(jinja, lists=[[1]]) == "1"
    with pytest.raises(limits.LimitError, match="over 2 s"):
        run(jinja, lists=[[1]] * 50)


def test_a_long_constant_is_cut_like_a_field():
    program = Program(
        '{{ "one two three four five" }}', describe_line=str, draws=RowDraws([]), field_limit=12
    )
    assert program.run({}) == "one two..."

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from promptmix.prompts.library.files import MAX_BYTES, read_templates
from promptmix.prompts.prompt import Template
from promptmix.system.errors import TemplateError

SHORT = """\
templates:
  - name: sentiment
    jinja: "{{ text }}\\nPositive? ||| {{ answer_choices[label] }}"
    answer_choices: No ||| Yes
    metrics: [Accuracy]
  - name: reverse
    original_task: no
    jinja: |-
      Write a review.
      ||| {{ text }}
"""
PROMPTSOURCE = """\
dataset: reviews
subset: books
templates:
  aa-11: !Template
    answer_choices: null
    id: aa-11
    jinja: '{{ text }} ||| {{ title }}'
    metadata: !TemplateMetadata
      choices_in_prompt: null
      metrics: []
      original_task: null
    name: title
    reference: ''
  bb-22: !Template
    answer_choices: Bad ||| Good
    id: bb-22
    jinja: '{{ text }} ||| {{ answer_choices[label] }}'
    metadata: !TemplateMetadata
      metrics:
      - Accuracy
      original_task: true
    name: Verdict
"""
ONE = "templates:\n  - name: a\n    jinja: x ||| y\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12)
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "templates.yaml"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_templates(path, **options)

    return read


def test_short_layout(read):
    reverse, sentiment = read(SHORT)

    assert reverse == Template("reverse", "Write a review.\n||| {{ text }}", original_task=False)
    assert sentiment == Template(
        "sentiment",
        "{{ text }}\nPositive? ||| {{ answer_choices[label] }}",
        answer_choices="No ||| Yes",
        metrics=("Accuracy",),
        original_task=True,
    )
    assert (reverse.line, sentiment.line) == (9, 3)
    assert reverse.path.endswith("templates.yaml")


def test_promptsource_layout(read):
    assert read(PROMPTSOURCE) == (
        Template(
            "Verdict", "{{ text }} ||| {{ answer_choices[label] }}", "Bad ||| Good", ("Accuracy",)
        ),
        Template("title", "{{ text }} ||| {{ title }}", original_task=False),
    )


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read(SHORT.replace("\n", "\r\n").encode("utf-8-sig")) == read(SHORT)


@pytest.mark.parametrize("name", ["007", "1.10", "No", "null", "2024-01-02"])
def test_a_name_stays_text(read, name):
    assert read(ONE.replace("name: a", f"name: {name}"))[0].name == name


def test_choices_in_a_list_stay_text(read):
    (template,) = read(ONE + "    answer_choices: [No, Yes, null, 01]\n    metrics: Accuracy")

    assert template.answer_choices == "No ||| Yes ||| null ||| 01"
    assert template.metrics == ("Accuracy",)


def test_templates_can_share_fields_through_an_anchor(read):
    text = "templates:\n- &a {name: a, jinja: x, metrics: [BLEU]}\n- {<<: *a, name: b}"

    assert read(text)[1] == Template("b", "x", metrics=("BLEU",))


@given(st.text(min_size=1).filter(str.strip), st.sampled_from([None, '"', "'", "|", ">"]))
def test_any_text_survives_any_yaml_style(read, text, style):
    content = yaml.safe_dump({"templates": [{"name": text, "jinja": text}]}, default_style=style)

    assert read(content, check_syntax=False) == (Template(text, text),)


def test_a_python_tag_runs_nothing(read, tmp_path):
    with pytest.raises(TemplateError, match="a template must be 'key: value' lines"):
        read(f"templates:\n- !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']")
    assert not (tmp_path / "made").exists()


PROBLEMS = {
    "empty": ("# nothing\n", ":1: the file is empty"),
    "no templates": ("templates: []", ":1: no templates are listed"),
    "bare list": ("- name: a\n  jinja: x", ":1: the file must be .* 'templates: ...'"),
    "no dash": ("templates:\n  name: a\n  jinja: x", ":2: 'templates' is a list"),
    "unquoted": (ONE.replace("x |||", "{{ x }} |||"), ":3: broken YAML: .* needs quotes"),
    "mapping": (ONE.replace("x ||| y", "{{ x }}"), ":3: jinja must be text.* needs quotes"),
    "tab": ("templates:\n\t- name: a", ":2: broken YAML: .* not tabs"),
    "no-break space": (ONE.replace("name: ", "name:\xa0"), ":3: broken YAML: .* no-break space"),
    "fence": (f"```yaml\n{ONE}```", ":1: broken YAML: .* Remove the ``` lines"),
    "open quote": (ONE + '    id: "a\n\n', ":6: broken YAML: .* from line 4"),
    "two documents": (ONE + "---\n" + ONE, ":4: broken YAML: .*single document"),
    "control character": (ONE + "# é\x07", r":4: .* U\+0007"),
    "latin-1": ((ONE + "# é").encode("latin-1"), ":4: the file is not UTF-8"),
    "typo": (ONE + "    answer_choice: a", ":4: unknown key .* Did you mean 'answer_choices'"),
    "metadata typo": (
        PROMPTSOURCE.replace("metrics: []", "metric: []"),
        ":10: unknown key 'metric'. Did you mean 'metrics'",
    ),
    "no name": ("templates:\n- jinja: x", ":2: this template has no 'name'"),
    "no jinja": ("templates:\n- name: a\n  jinja:", ":2: this template has no 'jinja'"),
    "same key": (ONE + "    name: b", ":4: 'name' was already given at line 2"),
    "same name": (ONE + "  - {name: a, jinja: z}", ":4: the template at line 3 is also named 'a'"),
    "flag": (ONE + "    original_task: maybe", ":4: original_task is 'maybe'. Write true or false"),
    "empty choice": (ONE + "    answer_choices: [a, '']", ":4: an item of answer_choices is empty"),
    "jinja in a block": (
        SHORT.replace("||| {{ text }}", "||| {{ text }"),
        ":10: the template 'reverse' is not valid Jinja: unexpected '}'",
    ),
    "jinja in quotes": (
        SHORT.replace("[label]", "[label"),
        ":3: the template 'sentiment' .line 2 of its text. is not valid Jinja",
    ),
    "jinja in choices": (
        ONE + "    answer_choices: a {% if",
        ":4: .*choices .* not valid",
    ),
    "deep jinja": (ONE.replace("y\n", "{{ " + "(" * 5000), ":3: .* is nested too deeply"),
    "long number": (
        ONE.replace("y\n", "{{ " + "9" * 5000 + " }}"),
        ":3: .* is too long",
    ),
    "tag": ("a: b\nc: !%ed%a0%80 d", ":1: broken YAML: a tag"),
    "deep list": ("- " * 21, ":1: the file nests more than 20 levels"),
    "deep yaml": ("[" * 500_000, ":1: the file nests more than 20 levels"),
    "alias bomb": (BOMB, ":7: aliases expand the file past 1,000,000"),
    "alias cycle": ("templates: &a [*a]", r":1: \*a is an alias"),
    "oversize": (ONE + "#" * MAX_BYTES, ": the file is over 1,000,000 bytes. Move long text"),
}


@pytest.mark.parametrize("problem", PROBLEMS)
def test_each_problem_has_one_message_with_its_line(read, problem):
    content, message = PROBLEMS[problem]

    with pytest.raises(TemplateError, match=rf"templates\.yaml{message}"):
        read(content)


def test_pyyaml_built_without_libyaml(read, monkeypatch):
    expected = read(SHORT)
    monkeypatch.delattr(yaml, "CSafeLoader", raising=False)
    assert read(SHORT) == expected

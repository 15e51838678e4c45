import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmix.authoring.template_text import add_templates
from promptmix.prompts.library.files import read_templates
from promptmix.prompts.prompt import Template
from promptmix.system.errors import TemplateError

COPY = Template("No", "{{ a }}\n\n||| b", "no ||| yes", ("Accuracy",), False, languages=("en",))
ITEM = "- name: mine  # Keep me.\n  jinja: |\n    {{ a }} ||| b\n"
FILES = {
    "unindented": f"# Mine.\ntemplates:\n{ITEM}",
    "indented": "templates:  # Some.\n\n    # First.\n    - {name: mine, jinja: x}\n\n",
    "from Windows": f"\ufefftemplates:\n{ITEM}".replace("\n", "\r\n"),
    "with a key after": f"templates:\n{ITEM}dataset: pets\n",
    "with document marks": f"---\ntemplates:\n{ITEM}...\n",
    "ending inside a block": f"templates:\n{ITEM}".rstrip(),
    "promptsource's": "dataset: a\ntemplates:\n  id: !Template\n    name: mine\n    jinja: x\n",
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_copy_is_one_insertion_and_changes_no_template(tmp_path, text):
    path = tmp_path / "templates.yaml"
    path.write_bytes(text.encode())
    (mine,) = read_templates(path)

    add_templates(path, [(COPY, "From a\nfriend.")])

    assert read_templates(path) == (COPY, mine)
    after = path.read_bytes().decode()
    start = after.rindex("\n", 0, after.index("# From a friend.")) + 1
    assert after[:start] + after[start + len(after) - len(text) :] == text
    assert after.count("\r\n") in (0, after.count("\n"))


@pytest.mark.parametrize("text", ["", "# Mine", "templates:"])
def test_a_file_that_was_only_started_is_filled(tmp_path, text):
    path = tmp_path / "templates.yaml"
    path.write_text(text)
    add_templates(path, [(COPY, "")])
    assert read_templates(path) == (COPY,)
    assert path.read_text().startswith(text)


def test_a_link_and_the_permissions_stay(tmp_path):
    real, link = tmp_path / "real.yaml", tmp_path / "templates.yaml"
    real.write_text(FILES["unindented"])
    real.chmod(0o640)
    link.symlink_to(real)
    add_templates(link, [(COPY, "")])
    assert COPY in read_templates(real)
    assert real.stat().st_mode & 0o777 == 0o640


def test_a_file_that_would_need_rewriting_is_left_alone(tmp_path):
    path, text = tmp_path / "templates.yaml", '{"templates": [{"name": "mine", "jinja": "x"}]}'
    path.write_text(text)
    with pytest.raises(TemplateError, match=r"(?s)it is unchanged.*- name: 'No'"):
        add_templates(path, [(COPY, "")])
    assert path.read_text() == text


@settings(max_examples=60)
@given(st.text(" \t\n\r\x85\u2028#:-'\"|aé", max_size=8))
def test_any_text_is_copied_exactly(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("copy") / "templates.yaml"
    template = Template(f"{text}n", f"{text}j{text}", f"c{text}", (f"m{text}",))
    add_templates(path, [(template, "")])
    assert read_templates(path) == (template,)

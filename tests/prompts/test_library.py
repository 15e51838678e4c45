import sys

import pytest

from promptmix.prompts.library import TemplateLibrary
from promptmix.system.errors import TemplateError


def write(folder, *names, jinja="x ||| y", file="templates.yaml"):
    folder.mkdir(parents=True)
    items = "".join(f"- name: {name}\n  jinja: {jinja}\n" for name in names)
    (folder / file).write_text(f"templates:\n{items}")


def names(templates):
    return [template.name for template in templates]


def test_the_first_location_that_has_the_dataset_wins(tmp_path):
    write(tmp_path / "mine/glue/rte", "b", "a")
    write(tmp_path / "theirs/glue/rte", "c")
    write(tmp_path / "theirs/glue/cola", "d")
    write(tmp_path / "theirs/imdb", "e")
    library = TemplateLibrary(["mine", str(tmp_path / "theirs")], tmp_path)

    assert names(library.templates("glue/rte")) == ["a", "b"]
    assert names(library.templates("glue/cola")) == ["d"]
    assert names(library.templates("imdb")) == ["e"]
    assert library.templates("glue") == ()


def test_only_the_default_folder_may_be_missing(tmp_path):
    assert TemplateLibrary(["templates"], tmp_path).templates("imdb") == ()
    with pytest.raises(TemplateError, match="prompts is not a folder"):
        TemplateLibrary(["prompts"], tmp_path)


def test_an_unknown_release_is_answered_with_the_known_ones(tmp_path):
    with pytest.raises(TemplateError, match=r"Did you mean 'promptsource-0\.2\.3'"):
        TemplateLibrary(["promptsource-0.2.2"], tmp_path)


def test_a_yml_file_is_not_passed_over(tmp_path):
    write(tmp_path / "templates/imdb", "a", file="templates.yml")

    with pytest.raises(TemplateError, match=r"templates\.yml: rename this file to templates\.yaml"):
        TemplateLibrary(["templates"], tmp_path).templates("imdb")


def test_jinja_in_an_own_folder_is_checked_on_loading(tmp_path):
    write(tmp_path / "templates/imdb", "a", jinja="x {% if")

    with pytest.raises(TemplateError, match=r"templates\.yaml:3: .* not valid Jinja"):
        TemplateLibrary(["templates"], tmp_path).templates("imdb")


def test_an_installed_promptsource_is_read_and_never_imported(tmp_path, monkeypatch):
    write(tmp_path / "promptsource/templates/imdb", "a")
    (tmp_path / "promptsource/__init__.py").write_text("raise RuntimeError('imported')")
    monkeypatch.syspath_prepend(tmp_path)

    assert names(TemplateLibrary(["installed"], tmp_path).templates("imdb")) == ["a"]


def test_installed_without_promptsource_points_to_the_releases(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "promptsource", None)

    with pytest.raises(TemplateError, match=r"has none\. Use promptsource-0\.1\.0"):
        TemplateLibrary(["installed"], tmp_path).templates("imdb")

"""The docs name only commands, flags, scripts, pages and headings that exist."""

import ast
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from promptmix.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("data/*/README.md")])
COMMANDS = typer.main.get_command(app).commands

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def tokens(page, *kinds):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))
    every = (token for block in blocks for token in (block, *(block.children or ())))
    return [token for token in every if not kinds or token.type in kinds]


def listings(page, *languages):
    return [x.content for x in tokens(page, "fence") if x.info.partition(" ")[0] in languages]


def anchors(page):
    every = tokens(page)
    titles = (every[n + 1].content for n, x in enumerate(every) if x.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def invocations(script):
    """The arguments of each `promptmix` in a shell script. A quoted one may span lines."""
    argument = r"""(?:'[^']*'|"[^"]*"|[^'"\n#|>&;])*"""
    found = re.findall(rf"(?m)(?:^|[ /])promptmix ({argument})", script.replace("\\\n", " "))
    return [shlex.split(arguments) for arguments in found]


@each_page
def test_commands_in_listings_parse(page):
    for script in listings(page, "sh", "bash", "console"):
        for name, *arguments in invocations(re.sub(r"(?m)(^| )# .*", "", script)):
            if not {"--help", "--version"} & {name, *arguments}:
                COMMANDS[name].make_context(name, arguments)


@each_page
def test_commands_in_the_text_have_their_flags(page):
    for span in tokens(page, "code_inline"):
        if match := re.match(r"promptmix ([a-z]+)", span.content):
            options = COMMANDS[match[1]].params
            known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
            assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", span.content)) <= known | {"--help"}


@each_page
def test_python_and_toml_listings_parse(page):
    for language, parse in (("python", ast.parse), ("toml", tomllib.loads)):
        for listing in listings(page, language):
            if "__gin__" not in listing:  # gin files borrow Python's highlighting.
                parse(listing)


@each_page
def test_named_scripts_exist(page):
    named = re.findall(r"(?<![\w/])scripts/[\w/.-]*\w", page.read_text(encoding="utf-8"))
    assert [name for name in named if not (ROOT / name).exists()] == []


@each_page
def test_links_resolve(page):
    for token in tokens(page, "link_open", "image"):
        link = token.attrGet("href") or token.attrGet("src")
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    linked = {token.attrGet("href") for token in tokens(ROOT / "README.md", "link_open")}
    assert {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")} <= linked


@each_page
def test_the_text_names_each_file_to_save(page):
    """GitHub does not show a listing's title."""
    titles = (re.search(r'title="(.*)"', fence.info) for fence in tokens(page, "fence"))
    named = {span.content for span in tokens(page, "code_inline")}
    assert {title[1] for title in titles if title} <= named


def test_the_manual_stays_short():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) < 24_000


def test_a_guides_commands_are_found():
    scripts = "\n".join(listings(ROOT / "docs/guides/own-data.md", "console"))
    assert {"init", "train", "eval", "report"} <= {name for name, *_ in invocations(scripts)}

"""Makes a site of pages that are written to be read in the repository.

The README is the home page, and its table of pages is the navigation. A file outside docs/ that a
page links to becomes a page too.
"""

import json
import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[2]
_REFERENCE = "docs/reference/README.md"
_LINK = re.compile(r"(?<=\]\()(?!https?:)[\w./-]+(?=[#)])")
_GROUP_OR_PAGE = re.compile(r"^\| (?:\*\*(.+?)\*\*|\[(.+?)\]\(([\w./-]+)\))", re.MULTILINE)
_LANGUAGES = {".py": "python", ".mjs": "js"}


def on_config(config: MkDocsConfig) -> None:
    config.nav = [{"Start": "index.md"}]
    pages: list[dict[str, str]] = []
    table = (_ROOT / "README.md").read_text("utf-8").partition("\n## The manual\n")[2]
    for group, title, path in _GROUP_OR_PAGE.findall(table):
        if group:
            config.nav.append({group: (pages := [])})
        else:
            pages.append({title: _in_site(path)})
            if path == _REFERENCE:
                pages += _reference_sections()


def _reference_sections() -> list[dict[str, Any]]:
    """The pages that the reference's index lists, under its headings."""
    sections: list[dict[str, Any]] = []
    for section in (_ROOT / _REFERENCE).read_text("utf-8").split("\n## ")[1:]:
        rows = _GROUP_OR_PAGE.findall(section)
        pages = [{title: _in_site(_in_repository(path, _REFERENCE))} for _, title, path in rows]
        sections.append({section.partition("\n")[0]: pages})
    return sections


def on_files(files: Files, config: MkDocsConfig) -> None:
    sources = ["README.md", *(f"docs/{page.src_uri}" for page in files.documentation_pages())]
    linked = {
        _in_repository(link, source)
        for source in sources
        for link in _LINK.findall((_ROOT / source).read_text("utf-8"))
    }
    for path in sorted({"README.md", *linked}):
        if not path.startswith("docs/") and (_ROOT / path).is_file():
            files.append(File.generated(config, _in_site(path), content=_as_page(path)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.generated_by:
        return markdown
    return _relinked(markdown, f"docs/{page.file.src_uri}")


def _as_page(path: str) -> str:
    text = (_ROOT / path).read_text("utf-8")
    if path.endswith(".md"):
        return _relinked(text, path)
    if path.endswith(".ipynb"):
        return "\n\n".join(map(_cell_as_markdown, json.loads(text)["cells"]))
    return f"# {path}\n\n````{_LANGUAGES.get(Path(path).suffix, 'text')}\n{text}````\n"


def _cell_as_markdown(cell: dict[str, Any]) -> str:
    source = "".join(cell["source"])
    return f"```python\n{source}\n```" if cell["cell_type"] == "code" else source


def _relinked(markdown: str, source: str) -> str:
    folder = posixpath.dirname(_in_site(source)) or "."
    return _LINK.sub(
        lambda link: posixpath.relpath(_in_site(_in_repository(link[0], source)), folder), markdown
    )


def _in_repository(link: str, source: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _in_site(path: str) -> str:
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "index.md" if path == "README.md" else f"repository/{path.removesuffix('.md')}.md"

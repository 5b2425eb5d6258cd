"""Writes the API reference: a page for each layer, of the names that `public.py` lists."""

import json
from collections import defaultdict

from griffe import Object
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from public import find_members, find_public, find_public_base

_FIRST_PAGES = ("engine", "experiments", "replay", "client", "models")
_GOES_WITH = {"io": "engine"}
_FIRST_NAMES = ("Engine", "Experiments", "Replay", "Producer", "Model")


def on_files(files: Files, config: MkDocsConfig) -> None:
    handler = config.plugins["mkdocstrings"].get_handler("python")
    public = find_public(handler.collect("streambayes", handler.get_options({})))
    layers: dict[str, list[str]] = defaultdict(list, {layer: [] for layer in _FIRST_PAGES})
    for path in sorted(public, key=lambda path: _rank(path, public[path])):
        layer = public[path].path.split(".")[1]
        layers[_GOES_WITH.get(layer, layer)].append(path)
    nav = [{"All names": "api/index.md"}]
    index = ["# API reference", "After `import streambayes as sb`, `Engine` is `sb.Engine`."]
    for layer, paths in layers.items():
        title = layer.capitalize()
        page = "\n\n".join([f"# API: {layer}", *(_entry(path, public) for path in paths)])
        files.append(File.generated(config, f"api/{layer}.md", content=page))
        nav.append({title: f"api/{layer}.md"})
        rows = [f"| {_link(path)} | {_summary(public[path])} |" for path in paths]
        index += [f"## {title}", "\n".join(["| Name | About |", "|---|---|", *rows])]
    files.append(File.generated(config, "api/index.md", content="\n\n".join(index)))
    config.nav.append({"API": nav})


def _rank(path: str, target: Object) -> tuple[bool, bool, bool, str]:
    """A page has its main class first, and the names of `sb` before those of inner modules."""
    return target.name not in _FIRST_NAMES, path.count(".") > 1, target.is_class, target.name


def _entry(path: str, public: dict[str, Object]) -> str:
    """The block of Markdown that mkdocstrings expands into one name's entry."""
    target = public[path]
    options: dict[str, object] = {"heading": _short(path), "toc_label": target.name}
    if target.is_class:
        options["members"] = list(find_members(target, public))
        if (base := find_public_base(target, public)) and target.docstring:
            summary, gap, rest = target.docstring.value.partition("\n\n")
            target.docstring.value = f"{summary}\n\nIt is a kind of {_link(base)}.{gap}{rest}"
    return f"::: {path}\n    options: {json.dumps(options)}"


def _link(path: str) -> str:
    return f"[`{_short(path)}`][{path}]"


def _short(path: str) -> str:
    return path.removeprefix("streambayes.") if path.count(".") == 1 else path


def _summary(target: Object) -> str:
    first = target.docstring.value.partition("\n\n")[0] if target.docstring else ""
    return " ".join(first.split())

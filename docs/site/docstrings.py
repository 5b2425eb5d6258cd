"""A Griffe extension that prepares this package's source for the API reference.

Docstrings are plain text in Google's layout, so the characters that Markdown would act on are
escaped. A `Pytree` and a `NamedTuple` are marked as dataclasses, which gives them signatures.
"""

import re
from collections.abc import Iterator

import griffe

_EXAMPLE = re.compile(r"^Examples?:$", re.MULTILINE)
_KEPT_OR_MARKUP = re.compile(
    r"(`[^`]*`|^ +\*{1,2}\w+:|\B_\B)|([*_\[\]\\])|(<)",  # Code, `*args:` and a_b are kept.
    re.MULTILINE,
)


class PlainText(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for member in _walk(pkg):
            if isinstance(member, griffe.Function):
                _apply_stub(member, pkg)
        for member in _walk(pkg):
            if member.docstring:
                member.docstring.value = _to_markdown(member.docstring.value)
            if isinstance(member, griffe.Class) and _has_fields(member):
                _mark_as_dataclass(member)


def _walk(parent: griffe.Object) -> Iterator[griffe.Object]:
    for member in parent.members.values():
        if isinstance(member, griffe.Object):
            yield member
            yield from _walk(member)


def _apply_stub(function: griffe.Function, package: griffe.Module) -> None:
    """Give a function under `@typed_as(signatures.NAME)` the arguments that its stub lists."""
    for decorator in function.decorators:
        if found := re.fullmatch(r"typed_as\((.*)\)", str(decorator.value)):
            stub = package[found[1]]
            function.parameters = stub.parameters
            docstring = (function.parent if function.name == "__init__" else function).docstring
            _, heading, example = docstring.value.partition("\n\nExample:")
            docstring.value = stub.docstring.value + heading + example


def _to_markdown(docstring: str) -> str:
    """Escape all but the example and indented paragraphs, such as formulas, which stay as code."""
    prose, *examples = _EXAMPLE.split(docstring)
    paragraphs = [
        paragraph if paragraph.startswith("    ") else _KEPT_OR_MARKUP.sub(_escape, paragraph)
        for paragraph in prose.split("\n\n")
    ]
    # Griffe knows the section only by its plural.
    return "Examples:".join(["\n\n".join(paragraphs), *examples])


def _escape(found: re.Match[str]) -> str:
    kept, markup, _ = found.groups()
    return kept or (f"\\{markup}" if markup else "&lt;")


def _has_fields(cls: griffe.Class) -> bool:
    return "NamedTuple" in map(str, cls.bases) or any(base.name == "Pytree" for base in cls.mro())


def _mark_as_dataclass(cls: griffe.Class) -> None:
    mark = griffe.ExprName("dataclasses.dataclass")
    cls.decorators.append(griffe.Decorator(mark, lineno=None, endlineno=None))
    for field in cls.members.values():
        call = field.value if isinstance(field, griffe.Attribute) else None
        if isinstance(call, griffe.ExprCall) and str(call.function) == "static":
            field.value = call.arguments[0].value if call.arguments else None

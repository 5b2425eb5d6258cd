"""Everything in the API reference says what it is, lists its parameters and has an example."""

import runpy
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]


def find_omissions(root):
    """Each way in which a public docstring falls short, with the object that it belongs to."""
    site = runpy.run_path(str(root / "docs/site/public.py"))
    extensions = griffe.load_extensions(str(root / "docs/site/docstrings.py"))
    package = griffe.load("streambayes", search_paths=[root], extensions=extensions)
    public = site["find_public"](package)
    for target in public.values():
        bases = (
            [base for base in target.mro() if base in public.values()] if target.is_class else []
        )
        yield from ((target, fault) for fault in check(target, bases, needs_example=True))
        for member in site["find_members"](target, public).values() if target.is_class else ():
            yield from ((member, fault) for fault in check(member, [], needs_example=False))


def check(target, bases, *, needs_example):
    """The faults of one docstring. A parameter may be listed by one of the public `bases`."""
    if not target.has_docstring:
        yield "has no docstring"
    if needs_example and ">>>" not in str([each.value for each in sections(target, "examples")]):
        yield "has no Example: section with >>> in it"
    if target.is_class or target.is_function:
        stars = {"variadic positional": "*", "variadic keyword": "**"}
        taken = {stars.get(each.kind.value, "") + each.name for each in target.parameters}
        wanted = {name for name in taken - {"self", "cls"} if not name.startswith("_")}
        if missing := wanted.difference(*map(listed_parameters, [target, *bases])):
            yield f"does not list under Args: {', '.join(sorted(missing))}"
        if unknown := listed_parameters(target) - taken:
            yield f"lists under Args what it does not take: {', '.join(sorted(unknown))}"


def sections(target, kind):
    """The parsed sections of one kind. The reference joins those of a class and its `__init__`."""
    owners = [target, target.members.get("__init__")]
    docstrings = [owner.docstring for owner in owners if owner is not None and owner.docstring]
    parsed = [part for each in docstrings for part in griffe.parse_google(each, warnings=False)]
    return [part for part in parsed if part.kind.value == kind]


def listed_parameters(target):
    return {each.name for section in sections(target, "parameters") for each in section.value}


def test_public_docstrings_list_their_parameters_and_have_examples():
    assert sorted({f"{target.path} {fault}" for target, fault in find_omissions(ROOT)}) == []

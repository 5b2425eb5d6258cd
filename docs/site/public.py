"""What the API reference shows. `tests/test_docstrings.py` holds the same names to its rules."""

from collections.abc import Mapping

from griffe import Alias, Class, Module, Object

ALSO_PUBLIC = (
    "streambayes.distributions.univariate.Univariate",
    "streambayes.distributions.joint.Joint",
    "streambayes.inference.diagnostics.ess_bulk",
    "streambayes.inference.diagnostics.ess_tail",
    "streambayes.inference.diagnostics.mcse",
    "streambayes.inference.diagnostics.rhat",
    "streambayes.inference.fits.Fit",
    "streambayes.inference.kalman.Estimates",
    "streambayes.inference.numpyro.fit.NamedFit",
)
"""Names that are in no `__all__`, but that the manual mentions."""


def find_public(package: Module) -> dict[str, Object]:
    """Each name in the package's stub or in the `__all__` of a layer, by the first path to it."""
    layers = [each for each in package.members.values() if not each.is_alias and each.is_module]
    aliases = [each for each in package.members.values() if each.is_alias]
    paths = [each.path for each in aliases if each.target_path.startswith(f"{package.path}.")]
    paths += [f"{each.path}.{name}" for each in layers for name in each.exports or ()]
    first: dict[str, tuple[str, Object]] = {}
    for path in (*paths, *ALSO_PUBLIC):
        target = _resolve(package.modules_collection[path])
        first.setdefault(target.path, (path, target))
    return dict(first.values())


def find_public_base(cls: Class, public: Mapping[str, Object]) -> str | None:
    """The public path of the nearest base class that is in the reference."""
    paths = {target.path: path for path, target in public.items()}
    return next((paths[base.path] for base in cls.mro() if base.path in paths), None)


def find_members(cls: Class, public: Mapping[str, Object]) -> dict[str, Object]:
    """The members to show under a class. What it inherits from a public base is shown there."""
    base = find_public_base(cls, public)
    inherited = public[base].all_members if base else {}

    def is_shown(member: Object) -> bool:
        if member.name in inherited:
            return member.has_docstring and member.path != inherited[member.name].canonical_path
        # A field without a docstring is in the signature.
        return member.has_docstring or member.is_function or "property" in member.labels

    members = {name: _resolve(each) for name, each in cls.all_members.items() if name[0] != "_"}
    return {name: member for name, member in sorted(members.items()) if is_shown(member)}


def _resolve(member: Object | Alias) -> Object:
    return member.final_target if member.is_alias else member

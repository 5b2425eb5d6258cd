"""Editors and IPython see every argument of a public function, with its type and its meaning."""

import ast
import dataclasses
import inspect
import re

import jedi
import pytest

import streambayes as sb
from streambayes.experiments.design.design import Design
from streambayes.options import ENGINE_OPTIONS
from tests.signatures.generate import FORWARDERS, PACKAGE, TARGET, generate

NAMED = {name.replace("spark_", "spark."): name for name in FORWARDERS}
CALLABLES = ["Engine", "Experiments", "Producer", "plan", "replay_thompson", *NAMED]
DESIGN = {"variant": "arm", "control": "old", "metric": "x"}


def find(name):
    return eval(f"sb.{name}")


def list_keywords(target):
    parameters = inspect.signature(target).parameters.values()
    return {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}


def test_an_engine_names_every_declared_option():
    assert list_keywords(sb.Engine).keys() == ENGINE_OPTIONS.keys() - {"model"} | {"live"}


def test_experiments_name_every_field_of_a_design_with_its_default():
    declared = {field.name: field.default for field in dataclasses.fields(Design)}
    taken = {
        name: dataclasses.MISSING if each.default is each.empty else each.default
        for name, each in list_keywords(sb.Experiments).items()
    }
    assert taken == declared | {"exposures": None}


def test_the_generated_signatures_are_current():
    def list_stubs(text):
        stubs = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
        return list(map(ast.unparse, stubs))

    advice = "Run `python -m tests.signatures.generate`."
    assert list_stubs(TARGET.read_text()) == list_stubs(generate()), advice


def test_only_the_inputs_of_a_model_are_left_unnamed():
    public = [getattr(sb, name) for name in sb.__all__] + list(map(find, CALLABLES))
    errors = [each for each in public if isinstance(each, type) and issubclass(each, Exception)]
    signatures = [inspect.signature(each) for each in public if each not in errors]
    starred = {p.name for s in signatures for p in s.parameters.values() if p.kind is p.VAR_KEYWORD}
    assert starred == {"inputs", "data"}  # The data are the arguments of a NumPyro model.


@pytest.mark.parametrize("name", CALLABLES)
def test_help_gives_each_argument_a_type_and_a_meaning(name):
    target = find(name)
    text = f"{target.__doc__}\n{target.__init__.__doc__}"
    for keyword, parameter in list_keywords(target).items():
        assert parameter.annotation is not parameter.empty
        assert re.search(rf"^ +{keyword}: (?!None$)\S", text, re.MULTILINE), keyword


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["Engine", "Experiments", "Replay", "estimate", "spark.posteriors"]
)
def test_jedi_completes_each_argument_from_the_source_alone(name):
    project = jedi.Project(PACKAGE.parent)
    script = jedi.Script(f"import streambayes as sb\nsb.{name}(", project=project)
    (signature,) = script.get_signatures()
    typed = {each.name for each in signature.params if ":" in each.to_string()}
    assert list_keywords(find(name)).keys() <= typed
    script = jedi.Script(f"import streambayes as sb\nsb.{name}(tria", project=project)
    assert [each.name for each in script.complete()] == ["trials="]


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: sb.Engine("normal", value="x", halflife="1d"), "half_life"),
        (lambda: sb.Engine("regression", value="y", featurs="x"), "features"),
        (lambda: sb.Engine(sb.BetaBinomial(), value="x", trails="n"), "trials"),
        (lambda: sb.ScoringEngine("normal", value="x", alerts=0.01), "alert"),
        (lambda: sb.Replay(["normal", "mean"], value="x", dealy=3), "delay"),
        (lambda: sb.Experiments(**DESIGN, units="user"), "unit"),
        (lambda: sb.replay_verdicts({}, **DESIGN, gardrail="y"), "guardrail"),
        (lambda: sb.replay_thompson({}, variant="arm", metric="x", sead=1), "seed"),
        (lambda: sb.estimate({}, valeu="x"), "value"),
        (lambda: sb.ab({}, **DESIGN, skipbad=True), "skip_bad"),
        (lambda: sb.backtest({"x": []}, sb.BetaBernoulli(), value="x", dealy=3), "delay"),
        (lambda: sb.plan(base_line=0.1, lift=0.05), "baseline"),
        (lambda: sb.Producer("tcp://127.0.0.1:1", nme="a"), "name"),
    ],
)
def test_a_misspelt_argument_gets_the_right_name(call, meant):
    with pytest.raises(sb.UsageError, match=f"Did you mean '{meant}'") as caught:
        call()
    assert isinstance(caught.value, TypeError)


def test_an_input_of_ones_own_model_passes_and_is_suggested():
    class Counted(sb.BetaBinomial):
        inputs = (sb.Input("value"), sb.Input("attempts"))

    assert sb.Engine(Counted(), value="x", attempts="n").arguments["attempts"] == "n"
    with pytest.raises(sb.UsageError, match="Did you mean 'attempts'"):
        sb.Engine(Counted(), value="x", atempts="n")

import tomllib

import pytest

import streambayes as sb
from streambayes.alerting.checks import check_rules
from streambayes.alerting.rules import parse_rules
from streambayes.errors import UsageError


def parse(*tables):
    return parse_rules([{"name": "a"} | tomllib.loads(table) for table in tables])


@pytest.fixture(scope="module")
def models():
    return {
        "tests": sb.Experiments(variant="arm", control="old", metric="x", row_per_unit=True),
        "errors": sb.Engine("bernoulli", value="x", by="route"),
        "brief": sb.Engine("bernoulli", value="x", time="t", expire="1m"),
        "kinds": sb.Engine("categorical", value="x"),
    }


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("", "needs one of above, below"),
        ("above = 1\nbelow = 2", "has above and below"),
        ('above = "5%"', "takes a number such as 0.05"),
        ("above = nan", "takes a number"),
        ("above = 1\nprobability = 99", "between 0 and 1"),
        ("above = 1\nprobabilty = 0.9", "Did you mean 'probability'"),
        ("above = 1\nprobability = 0.6\nresolve_probability = 0.7", "is above probability"),
        ('above = 1\nFor = "2 parsecs"', "not one of the units"),
        ('silent = "1m"\nprobability = 0.9', "does not apply to a rule with silent"),
        ('changepoint = true\nfor = "1m"', "for does not apply"),
        ('decision = "win"', "no decision 'win'"),
        ('above = 1\nlabels = { "my team" = "web" }', "only letters, digits and underscores"),
        ('above = 1\nlabels.alertname = "x"', "sets the label alertname itself"),
        ('above = 1\nkeys = "/api"', "takes values by key column"),
        ("above = 1\nlimit = 1000000", "from 1 to 10,000"),
    ],
)
def test_a_mistake_names_its_rule(table, reason):
    with pytest.raises(UsageError, match=f"The rule 'a': .*{reason}"):
        parse(table)


def test_names_are_needed_and_distinct():
    with pytest.raises(UsageError, match="Two rules are named 'a'"):
        parse("above = 1", "below = 1")
    with pytest.raises(UsageError, match=r"Table 1 of .* needs a name"):
        parse_rules([{"above": 1}])


@pytest.mark.parametrize(
    "url",
    [
        "ftp://u:SECRET@h/",
        "u:SECRET@h:9093",
        "http://u:SECRET/x@h/",
        "http://SECRET:12/x@h/",
        "http://h:SECRET/",
        "http://h/SECRET x",
        "http://[SECRET/",
    ],
)
def test_a_bad_webhook_is_not_quoted(url):
    with pytest.raises(UsageError, match="webhook takes a URL") as caught:
        parse(f'above = 1\nwebhook = ["{url}"]')
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("table", "model", "parameter"),
    [
        ("above = 0.5", "errors", "p"),
        ("decision = true", "tests", None),
        ("above = 0.5\nmodel = 2", "brief", "p"),
        ('above = 0.5\nmodel = "kinds"\nparameter = "new"', "kinds", "new"),
    ],
)
def test_a_rule_finds_its_model_and_parameter(models, table, model, parameter):
    (rule,) = check_rules(parse(table), models)
    assert (rule.model, rule.parameter) == (model, parameter)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ('above = 1\nmodel = "eror"', "Did you mean 'errors'"),
        ('above = 1\nparameter = "rate"', "no parameter 'rate'"),
        ("above = 1\nmodel = 0", "only decision applies"),
        ("decision = true\nmodel = 1", "is for a table of"),
        ("changepoint = true\nmodel = 1", "finds no change points"),
        ("incident = true\nmodel = 1", "has no incidents"),
        ("above = 1\nfor = 120", "Give it a unit"),
        ('silent = "5m"\nmodel = "brief"', "may forget an idle key"),
        ('above = 1\nkeys.path = "/"', "no key column 'path'"),
        ('above = 0.5\nmodel = "kinds"', "which category"),
    ],
)
def test_a_rule_that_could_not_work_is_refused(models, table, reason):
    with pytest.raises(UsageError, match=f"The rule 'a': .*{reason}"):
        check_rules(parse(table), models)

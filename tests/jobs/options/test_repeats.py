"""No option is dropped, or taken for something else."""

from pathlib import Path

import pytest

from streambayes.jobs.options.replay import parse_candidate_options
from streambayes.replay.ranking.candidates import expand_candidates

EVENTS = "t,k,arm,x\n" + "".join(
    f"2024-01-{day:02},a,{'old' if day % 2 else 'new'},{day % 3}\n" for day in range(1, 29)
)
RUN = "run events.csv --model normal --value x --time t"
AB = "ab events.csv --row-per-unit --variant arm --control old --metric x"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{RUN} --half-life 1h,1d,7d", "not a list"),
        (f"{RUN} --window 7d,1d", "not a list"),
        (f"{RUN} --season 1d --season 7d", "--season is given 2 times"),
        (f"{RUN} --by k --by=arm", "with commas between the values: --by A,B"),
        (f"{RUN} --where 'x > 0' --where 'x < 2'", "Join the conditions with AND"),
        (f"{RUN} --pool --no-pool", "--pool/--no-pool is given 2 times"),
        (f"{RUN} --features arm --levels arm=old,new --levels arm=new,old", "gives arm twice"),
        ("serve --model normal --value x --http :1 --http :2", "--http is given 2 times"),
        (f"{AB} --unit k --unit t", "--unit is given 2 times"),
        (f"{AB} --covariate x=k --covariate x=t", "one covariate"),
        (f"{AB} --split old=0,new=50,other=50", "The control needs one"),
        ("plan --baseline 0.1 --lift 0.05 --lift 0.1", "--lift is given 2 times"),
        ("plan --baseline 0.1 --lift 0.05 --split 0,50,50", "cannot be 0"),
        ("replay events.csv --model normal --value x --value t", "--value is given 2 times"),
        ("send events.csv unix://nowhere --rate 1 --rate 2", "--rate is given 2 times"),
        ("show kept --top 1 --top 2", "--top is given 2 times"),
        ("merge a b --state c --state d", "--state is given 2 times"),
    ],
)
def test_a_second_value_is_an_error_where_one_is_taken(command, line, words):
    outcome = command(line, EVENTS)
    assert (outcome.status, words in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize("verb", ["run", "replay"])
def test_toml_cannot_give_one_option_in_two_spellings(command, verb):
    Path("c.toml").write_text('half-life = "1d"\nhalf_life = "7d"\n')
    outcome = command(f"{RUN.replace('run', verb)} --config c.toml", EVENTS)
    assert (outcome.status, "are one option" in outcome.err) == (2, True)


@pytest.mark.parametrize("line", ['half-life = ["1d", "7d"]', 'by = [["k"], ["arm"]]'])
def test_toml_cannot_give_run_the_alternatives_of_a_replay(command, line):
    Path("c.toml").write_text(line)
    assert command(f"{RUN} --config c.toml", EVENTS).status == 2


def test_a_stored_state_drops_no_option(command):
    assert command(f"{RUN} --state kept", EVENTS).status == 0
    assert "keeps the model" in command("show kept --model poisson").err
    assert command("merge kept --state copy --parameter mean").column("parameter") == ["mean"]


def test_a_variant_may_have_no_share(command):
    paused = command(f"{AB} --split old=50,new=50,paused=0", EVENTS)
    assert (paused.status, paused.out) == (0, command(f"{AB} --split old=50,new=50").out)
    leaked = command(f"{AB} --split old=50,new=50,paused=0", EVENTS + "2024-02-01,a,paused,1\n")
    assert (leaked.status, "leave it out with --where" in leaked.err) == (1, True)
    plan = "plan --baseline 0.1 --lift 0.05 --split"
    assert command(f"{plan} 50,50,0").column("units") == command(f"{plan} 50,50").column("units")


def test_a_replay_says_that_its_winner_keeps_the_filter(command):
    line = "replay events.csv --model normal --value x --winner w.toml"
    assert "keeps the filter" not in command(line, EVENTS).err
    assert (
        'w.toml keeps the filter --where "day(t) <= 20"'
        in command(f"{line} --where 'day(t) <= 20'").err
    )
    assert 'delete it.\nwhere = "day(t) <= 20"' in Path("w.toml").read_text()


def test_in_a_replay_a_comma_separates_candidates_and_a_plus_joins_seasons():
    def seasons(*given):
        options = parse_candidate_options({"season": list(given), "value": "x"})
        return [each.spec.prior.season for each in expand_candidates(["level"], options, None)]

    assert seasons("2,2+3", [3, 5]) == [2, (2, 3), (3, 5)]

from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]
EVENTS = "g,k,x\n" + "".join(f"{k % 2},{k},{x}\n" for k in range(6) for x in (0, 1, k % 2, 1))
RUN = "run events.csv --model bernoulli --value x --by g,k"


def test_pooling_is_no_part_of_a_states_identity(command):
    plain, pooled = command(RUN, EVENTS).out, command(f"{RUN} --pool")
    grouped = command(f"{RUN} --pool-by g").out
    assert len({plain, pooled.out, grouped}) == 3
    assert "The prior learned from 6 keys is a=" in pooled.err
    assert command(f"{RUN} --state s").out == plain
    assert command("show s --pool").out == pooled.out
    assert command(f"{RUN} --state s --pool-by g").out == command("show s").out == grouped
    assert command("show s --no-pool").out == plain
    assert command("show s --pool --prior-out prior.csv").out == pooled.out
    assert len(Path("prior.csv").read_text().splitlines()) == 3
    assert "key column" in command("show s --pool-by x").err


def test_a_group_joins_the_keys_and_its_prior_is_written(command):
    Path("c.toml").write_text('pool-by = ["g"]\nprior-out = "prior.csv"')
    done = command("run events.csv --model bernoulli --value x --by k --config c.toml", EVENTS)
    assert done.column("g") == list("000111")
    assert "The prior learned from 3 keys of g 1 is a=" in done.err
    header, *rows = Path("prior.csv").read_text().replace('"', "").splitlines()
    assert (header, len(rows)) == ("g,parameter,keys,median,lower,upper", 4)
    assert command(f"{RUN} --prior-out p.csv").status == 2
    assert command(f"{RUN} --groups g.csv").status == 2
    assert command(f"{RUN} --pool-by g --groups g.csv").status == 0
    rows = Path("g.csv").read_text().replace('"', "").splitlines()
    assert [row.split(",")[:4] for row in rows] == [
        ["g", "breakdown", "parameter", "keys"],
        ["", "overall", "p", "6"],
        ["0", "g", "p", "3"],
        ["1", "g", "p", "3"],
    ]
    assert command(f"{RUN} --pool --prior-out events.csv").status == 2

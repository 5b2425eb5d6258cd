import shutil
from pathlib import Path

import pytest

import streambayes as sb
from streambayes.io.checkpoint.folder import lock_state_folder
from streambayes.io.checkpoint.positions import SequenceId
from tests.server.contexts import chunk, context_of

RUN = "run events.csv --model normal --value x --by k --parameter mean --state state"
FIVE = "k,x\n" + "".join(f"a,{x}\n" for x in range(5))


def test_the_same_command_three_times_counts_five_rows(command):
    outcomes = [command(RUN, FIVE), command(RUN), command(RUN)]
    assert [outcome.column("n") for outcome in outcomes] == [["5"]] * 3
    assert (
        outcomes[2].err == "5 read = 0 used + 0 missing + 0 filtered + 0 rejected + 5 duplicate\n"
    )
    assert command(RUN, FIVE + "a,5\nb,1\n").column("n") == ["6", "1"]
    assert command("show state --parameter mean --sort mean:asc").column("k") == ["b", "a"]


def test_a_bad_row_leaves_the_state_as_it_was(command):
    command(RUN, FIVE)
    assert command(RUN, FIVE + "a,5\na,oops\n").status == 1
    assert command("show state").column("n") == ["5", "5"]
    assert command(f"{RUN} --rejects bad.csv").column("n") == ["6"]


def test_rows_that_are_sorted_by_time_resume_and_expire(command):
    line = f"{RUN} --time t --expire 10"
    assert command(line, "k,x,t\na,1,1\na,1,0\n").column("n") == ["2"]
    assert "set by an earlier run" in command(line).err
    assert command(line, "k,x,t\na,1,1\na,1,0\nb,1,20\n").column("k") == ["b"]


def test_what_the_first_files_showed_holds_for_later_ones(command):
    Path("1.csv").write_text("y,g,t\n1,u,13/1/2020\n2,v,14/1/2020\n3,w,15/1/2020\n")
    Path("2.csv").write_text("y,g,t\n4,w,1/2/2020\n")
    line = "--model regression --value y --features g --time t --state state"
    command(f"run 1.csv {line}")
    later = command(f"run 2.csv {line}")
    assert later.column("parameter") == ["intercept", "g[v]", "g[w]", "variance"]
    assert "The clock is 2020-02-01" in later.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (RUN.replace("normal", "lognormal"), "state: The stored state has normal for --model"),
        (RUN.replace("--by k", ""), "has k for --by, not nothing"),
        (f"{RUN} --time t --as-of 3", "--as-of leaves out later rows"),
        (RUN.replace("events.csv", "."), "would be read as part of ."),
        (RUN.replace("--state state", "--state events.csv"), "it is also an input"),
        ("show nowhere", "There is no state in nowhere"),
        ("merge state state", "would count twice"),
    ],
)
def test_what_would_spoil_a_state_is_refused(command, line, message):
    command(RUN, FIVE)
    outcome = command(line)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_second_process_is_refused_but_may_look(command):
    command(RUN, FIVE)
    with lock_state_folder("state"):
        assert "in use by another process" in command(RUN).err
        assert command("show state").column("n") == ["5", "5"]


def test_one_damaged_copy_loses_nothing_and_two_stop_the_run(command):
    command(RUN, FIVE)
    Path("state/checkpoint.arrow").write_bytes(b"")
    mended = command(RUN)
    assert mended.column("n") == ["5"]
    assert "Its other copy is used" in mended.err
    assert "other copy" not in command(RUN).err
    for path in Path("state").glob("*.arrow"):
        path.write_bytes(b"")
    stopped = command(RUN)
    assert (stopped.status, stopped.out) == (1, "")
    assert "is lost" in stopped.err


def test_a_damaged_journal_stops_all_until_it_is_repaired(command):
    with context_of(state=Path("live")) as context:
        for _ in range(2):
            context.coordinator.push([chunk(k=["a"], x=[1.0])]).durable.result()
        shutil.copytree("live", "state")
    journal = Path("state/journal-2")
    journal.write_bytes(journal.read_bytes()[:-1])
    assert "streambayes repair state" in command(RUN, FIVE).err
    assert "holds 1 read" in command("repair state").err
    assert command(RUN).column("n") == ["6"]
    assert Path("state/damaged-journal-2").exists()


def test_merged_states_resume_the_files_of_both(command):
    Path("other.csv").write_text("k,x\na,11\nb,1\n")
    command(RUN, FIVE)
    command(RUN.replace("events", "other").replace("--state state", "--state other"))
    assert command("merge state other --parameter mean").column("mean") == ["3.5", "1.0"]
    assert "holds a state already" in command("merge other nowhere --state state").err
    assert command("merge state other --state state").status == 0
    assert command(RUN.replace("events.csv", "events.csv other.csv")).column("n") == ["6", "1"]


def test_an_engine_in_python_keeps_the_positions_of_the_files(command):
    command(RUN, FIVE)
    engine = sb.Engine.load("state")
    engine.update({"k": ["a"], "x": [1]})
    engine.save("state")
    assert command(RUN).column("n") == ["6"]


def test_a_state_holds_all_the_models_of_a_pass(command):
    Path("two.toml").write_text(
        'model = "normal"\nvalue = "x"\nstate = "state"\nlisten = "tcp://:7410"\n'
        '[[models]]\nby = "k"\nout = "k.csv"\n[[models]]\nwhere = "x > 2"\nout = "all.csv"\n'
    )
    for _ in range(2):
        assert command("run events.csv --config two.toml", FIVE).status == 0
    titles = "0 is x by k, normal model; 1 is x where x > 2, normal model"
    assert titles in command("show state").err
    assert command("show state --number 1").column("n") == ["2", "2"]
    with pytest.raises(sb.UsageError, match="Choose a model"):
        sb.Engine.load("state")
    command("merge state --state backup")
    assert command("show backup --number 1").column("n") == ["2", "2"]
    assert "Model 1 is removed" in command(RUN).err


def test_a_false_start_binds_the_state_to_nothing(command):
    line, events = f"{RUN} --time t --rejects bad.csv", "k,x,t\na,1,31.12.2020\n"
    assert "1 rejected" in command(f"{line} --time-format %Y", events).err
    assert command(line).column("n") == ["1"]


def test_rejects_outlast_the_run_that_found_them(command):
    for _ in range(2):
        command(f"{RUN} --rejects bad.csv", FIVE + "a,oops\n")
    assert Path("bad.csv").read_text().count("events.csv") == 1


def test_closed_windows_are_not_written_over(command):
    engine = sb.Engine("normal", value="x", by="k", time="t", window=10, lateness=1)
    engine.update({"k": ["a", "a"], "x": [1, 2], "t": [0, 20]})
    engine.closed_windows()
    engine.save("state")
    outcome = command(f"{RUN} --time t --window 10 --lateness 1 --out o.csv", "k,x,t\n")
    assert "handed over closed windows" in outcome.err


def test_a_backup_and_a_merger_keep_the_logs_of_a_server(command):
    command(RUN, FIVE)
    command(RUN.replace("--state state", "--state other"), "k,x\nb,1\n")
    Path("state/changes-0.jsonl").write_text('{"k":"a"}\n{"k":"half of a li')
    Path("state/rejects.jsonl").write_text('{"row":3}\n')
    Path("other/changes-0.jsonl").write_text('{"k":"b"}\n')
    with lock_state_folder("state"):
        assert command("merge state --state backup").status == 0
    assert Path("backup/changes-0.jsonl").read_text() == '{"k":"a"}\n'
    assert "twice" not in command("merge backup other --state backup").err
    assert Path("backup/changes-0.jsonl").read_text() == '{"k":"a"}\n{"k":"b"}\n'
    assert Path("backup/rejects.jsonl").read_text() == '{"row":3}\n'


def test_a_merger_names_input_that_both_states_have_had(command):
    for name in ("first", "second"):
        command(RUN.replace("--state state", f"--state {name}"), FIVE)
        with context_of(state=Path(f"served-{name}")) as context:
            context.coordinator.push([chunk(k=["a"], x=[1.0])], SequenceId("importer", 0))
    assert "have both read the file " in command("merge first second").err
    assert "rows of the producer 'importer'" in command("merge served-first served-second").err


def test_compact_dates_in_an_earlier_versions_journal_stay_plain_numbers(command):
    shutil.copytree(Path(__file__).parents[2] / "stored" / "compact-dates", "state")
    run = "run events.csv --model poisson --value y --time date --half-life 7 --state state"
    shown = command("show state")
    assert shown.column("n") == ["21"]
    assert float(shown.column("mean")[0]) == pytest.approx(50.5, abs=0.05)
    resumed = command(run, "date,y\n20250102,3\n")
    assert (resumed.column("n"), "The clock is 20250102," in resumed.err) == (["22"], True)

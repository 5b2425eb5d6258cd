"""`streambayes replay`: a ranking of models, alert rules, an experiment, a bandit, or a load test.

The options say which of the five it is. All but the load test run as jobs. JAX is imported only
once the options are checked.
"""

from contextlib import ExitStack

from streambayes.cli import jax_settings
from streambayes.errors import UsageError
from streambayes.jobs.messages import print_message, set_verbose
from streambayes.jobs.options.network import ClientOptions
from streambayes.jobs.options.replay_request import CLOCK, require_only, resolve_replay
from streambayes.jobs.options.run import SharedOptions
from streambayes.jobs.options.values import Values, parse_options
from streambayes.jobs.runtime import inputs
from streambayes.options import options_of


def replay(given: Values) -> None:
    """Run the kind of replay that the command line's options ask for."""
    request = resolve_replay(given)
    paths, files = request.resolve_inputs()
    set_verbose(request.shared.verbose)
    jax_settings.configure_jax(request.devices)
    if "to" in request.values:
        _run_load_test(request.values, files, request.shared)
        return
    from streambayes.jobs.job import JobSetting
    from streambayes.jobs.runtime.replay import run_replay

    run_replay(request, JobSetting(request.shared, files), paths)


def _run_load_test(values: Values, files: list[str], shared: SharedOptions) -> None:
    from streambayes.cli.commands.send import build_send_settings, print_delivery
    from streambayes.client.load import LoadTest, read_whole_rows
    from streambayes.io.columns.times.parser import TimeOptions
    from streambayes.io.counts import Counts
    from streambayes.jobs.writers import Writers
    from streambayes.report.terminal import print_table

    require_only(values, ("to", "speed", *CLOCK, *options_of(ClientOptions)), "a load test")
    if shared.rejects:
        raise UsageError("--rejects does not apply to a load test: the server keeps the bad rows.")
    if shared.sql is not None:
        raise UsageError("A load test plays files. Export the rows with psql --csv -c QUERY URL.")
    times = TimeOptions(values.get("timezone"), values.get("time_format"))
    client = parse_options(ClientOptions, values)
    settings = build_send_settings(values["to"], client, print_message)
    test = LoadTest(settings, _parse_speed(values.get("speed")), values.get("time"), times)
    with ExitStack() as stack:
        write = Writers(stack, stack).open(values.get("out"), show=print_table)
        write(test.run(read_whole_rows(files, inputs.read_options(shared))))
    print_delivery(test.report, Counts(rejected=test.broken))


def _parse_speed(text: str | None) -> float | None:
    try:
        return None if text is None else float(text.lower().replace("max", "inf").rstrip("x×"))
    except ValueError:
        raise UsageError(
            f"--speed is {text!r}, but it takes a number such as 10, or max."
        ) from None

"""Checks that the options around a database go together, before anything is read."""

from collections.abc import Sequence

from streambayes.errors import UsageError
from streambayes.io.databases.urls import is_database_url, parse_database_url
from streambayes.jobs.options.run import ModelOptions, SharedOptions
from streambayes.spelling import opt


def check_query(options: SharedOptions) -> None:
    """Raise UsageError unless databases come with a query, and a query with a database."""
    urls = [parse_database_url(path) for path in options.files or () if is_database_url(path)]
    if urls and not (options.sql or "").strip():
        raise UsageError(
            f"Say what to read from {urls[0].name}: {opt.sql('SELECT * FROM events')}."
        )
    if options.sql is not None and not urls:
        raise UsageError(
            f"{opt.sql} is the query for a database, but no input is a postgresql:// URL. To "
            f"choose among the rows of files, use {opt.where}."
        )
    if urls and options.follow:
        raise UsageError(
            f"A query cannot be followed. To add a table's new rows, leave out {opt.follow}, and "
            f"run it again with {opt.state('DIR')} and {opt.id('COLUMN')}."
        )


def check_repeats(options: SharedOptions, models: Sequence[ModelOptions]) -> None:
    """Raise UsageError if a state could count the rows of a query twice."""
    if options.sql is None or options.state is None:
        return
    if not all(each.id for each in models):
        raise UsageError(
            f"With {opt.state}, a query that is run again would count its rows again. Add {opt.id} "
            "with a column that identifies each row, such as the primary key, or leave out "
            f"{opt.state}."
        )
    is_streaming = options.every is not None or any(each.lateness is not None for each in models)
    if is_streaming and not all(map(is_database_url, options.files or ())):
        raise UsageError(
            "A live run forgets old ids, so it could count a query's rows again. Read the database "
            f"into the state in a run of its own, or leave out {opt.every} and {opt.lateness}."
        )

"""The files of one input, of which some may lack a column that others have."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice

from streambayes.errors import StreambayesError
from streambayes.io.containers import contents
from streambayes.io.options import Request
from streambayes.io.paths import present
from streambayes.io.sources import naming, opened, read_contents, recognise, size_of


def with_parts(paths: Sequence[str], request: Request, *, all_input: bool) -> Request:
    """The request for paths whose files may come and go."""

    def files() -> list[str]:
        return [file for path in paths for file in present(path, lambda _: None)]

    return replace(request, parts=Parts(files, request, all_input=all_input))


class Parts:
    """Looks ahead for a column that a file lacks, so that the order of the files does not matter.

    `files` lists them. If they are `all_input`, a column that none has is an error at once.
    """

    def __init__(
        self, files: Callable[[], Sequence[str]], request: Request, *, all_input: bool
    ) -> None:
        self._files, self._all_input = files, all_input
        self._request, self._wanted = replace(request, whole_rows=False), request.wanted
        self._surveyed: set[str] = set()

    def excuse(self, source: str, names: Sequence[str]) -> bool:
        """A table that shares no column with the others is not a part: it may have no header."""
        wanted = self._wanted
        self._survey()
        is_part = not wanted.unseen and wanted.is_familiar(names)
        if not is_part and (self._all_input or not wanted.suffice_for_one(names)):
            return False
        wanted.note_absent(source, names)
        return True

    def require_seen(self) -> None:
        if self._all_input:
            self._survey()
            self._wanted.require_seen()

    def _survey(self) -> None:
        """Show the files' columns to `wanted`, until it has seen all of its own."""
        for file in self._files() if self._wanted.unseen else ():
            if file not in self._surveyed:
                self._surveyed.add(file)
                with closing(headers(file, self._request, search_json=True)) as steps:
                    if any(not self._wanted.unseen for _ in steps):
                        return


def headers(file: str, request: Request, *, search_json: bool) -> Generator[list[str], None, None]:
    """The columns read from each table in a file and, if asked, from each block of its JSON.

    A pipe gives nothing, and nor does a damaged file, which is reported when its turn comes.
    """
    request = replace(request, parts=_AnyPart(), lenient=False)
    with suppress(StreambayesError, OSError), naming(file):
        if (size := size_of(file)) is None:
            return
        with opened(file, size, None) as raw:
            for content in contents(file, file, raw, file):
                format = request.options.format or recognise(content.head, content.inner_name)
                most = 1 if format != "jsonl" else None if search_json else 0
                with closing(read_contents(file, iter([content]), request)) as chunks:
                    for chunk, _ in islice(chunks, most):
                        yield chunk.batch.schema.names


class _AnyPart:
    """Accepts every table, while the files are being surveyed."""

    def excuse(self, source: str, names: Sequence[str]) -> bool:
        return True

    def require_seen(self) -> None:
        pass

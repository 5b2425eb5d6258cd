"""Writes tables as Parquet, Arrow IPC, CSV or JSON lines, to a file or to standard output."""

import gzip
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import PurePath
from typing import BinaryIO

import pyarrow as pa

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.read.options import format_from_extension, parse_format
from streambayes.io.storage.urls import redact, strip_query
from streambayes.io.threads import in_order
from streambayes.io.write.atomic import is_device, open_atomic, translate_write_errors, write_all

_CODECS = {".gz": "gzip", ".zst": "zstd"}
TEXT_FORMATS = ("csv", "tsv", "jsonl")
_BATCH_ROWS = 1 << 15
_DICTIONARY_BYTES = 1 << 17
"""Parquet gives up on a column's dictionary at this size. Its own limit doubles the time."""


class _DetachableFile:
    """The file that Arrow's writers are given, which drops their writes once it is detached.

    They write their footer when they are garbage collected. After a failure, that would make a
    partial result look whole to a pipe's reader.
    """

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file: BinaryIO | None = file

    def write(self, data: bytes | pa.Buffer) -> None:
        if self.file is not None:
            write_all(self.file.write, data)


class Sink:
    """Writes any number of tables of one schema. `open_sink` makes one."""

    def __init__(self, name: str, file: BinaryIO, format: str, codec: str | None) -> None:
        self._name, self._file, self._format, self._codec = name, file, format, codec
        self._output = _DetachableFile(file)
        self._has_started = False
        self._writer: pa.ipc.RecordBatchStreamWriter | None = None

    def write(self, table: pa.Table | pa.RecordBatch) -> None:
        """Write a table, and flush it, so that the reader of a pipe gets it at once."""
        if isinstance(table, pa.RecordBatch):
            table = pa.Table.from_batches([table])
        with translate_write_errors(self._name):
            if self._format in TEXT_FORMATS:
                self._write_text(table)
            else:
                self._write_binary(table)
            self._has_started = True
            self._file.flush()

    def _write_text(self, table: pa.Table) -> None:
        from streambayes.io.write.rendering import render_header, render_rows

        if not self._has_started:
            self._output.write(self._compress(render_header(table.schema, self._format)))
        # Few rows at a time where they are long, since several batches are held as text at once.
        fitting = (1 << 23) * table.num_rows // max(table.nbytes, 1)
        batches = [b for b in table.to_batches(max(min(_BATCH_ROWS, fitting), 1)) if len(b)]
        for text in in_order(lambda b: self._compress(render_rows(b, self._format)), batches):
            self._output.write(text)

    def _compress(self, data: bytes | pa.Buffer) -> bytes | pa.Buffer:
        """Compress one frame. Both gzip and zstd define frames end to end as one file."""
        if self._codec == "gzip":
            # Without a time stamp, equal results are equal files.
            return gzip.compress(data, compresslevel=3, mtime=0)
        return data if self._codec is None else pa.compress(data, self._codec, asbytes=True)

    def _write_binary(self, table: pa.Table) -> None:
        if self._format == "arrow":
            # The file format cannot replace a dictionary from one table to the next.
            table = _decode_dictionaries(table)
        if self._writer is None:
            if self._format == "parquet":
                import pyarrow.parquet as pq

                self._writer = pq.ParquetWriter(
                    self._output, table.schema, dictionary_pagesize_limit=_DICTIONARY_BYTES
                )
            else:
                start = pa.ipc.new_file if self._format == "arrow" else pa.ipc.new_stream
                self._writer = start(self._output, table.schema)
        if self._format == "parquet":
            self._writer.write_table(table)
        else:
            self._writer.write_table(table, max_chunksize=4 * _BATCH_ROWS)

    def _finish(self) -> None:
        """Write the footer. A sink that was given no table leaves a valid, empty file."""
        if not self._has_started and self._format not in TEXT_FORMATS:
            self.write(pa.Table.from_arrays([], names=[]))
        with translate_write_errors(self._name):
            if not self._has_started:
                self._output.write(self._compress(b""))
            if self._writer is not None:
                self._writer.close()
            self._file.flush()


def is_terminal_output() -> bool:
    """Whether standard output gets tables that are laid out for reading, in place of CSV."""
    return sys.stdout.isatty() or os.environ.get("STREAMBAYES_FORCE_TTY") == "1"


@contextmanager
def open_sink(path: str | None, *, format: str | None = None) -> Iterator[Sink]:
    """Open a sink, whose file appears, whole, only if the block ends without an exception.

    The format is `format`, or else that of the extension. Standard output (None or "-"), pipes and
    devices are CSV by default, and get each table as it is written.
    """
    path = None if path is None or path == "-" else os.fspath(path)
    chosen, codec = _choose_format(path, format)
    if path is None:
        sys.stdout.flush()
    with nullcontext(sys.stdout.buffer) if path is None else open_atomic(path) as file:
        sink = Sink(path or "standard output", file, chosen, codec)
        try:
            yield sink
            sink._finish()
        finally:
            sink._output.file = None


def require_known_format(path: str) -> None:
    """Raise UsageError unless the extension names a format that can be written."""
    _choose_format(path, None)


def _choose_format(path: str | None, format: str | None) -> tuple[str, str | None]:
    """Return an output's format and compression. "arrows" is Arrow's stream format."""
    name = PurePath(strip_query(path or ""))
    codec = _CODECS.get(name.suffix.lower())
    if codec is not None:
        name = name.with_suffix("")
    streamed = path is None or is_device(path)
    implied = format_from_extension(str(name)) or ("csv" if streamed else None)
    chosen = parse_format(format) if format else implied
    written = TEXT_FORMATS if codec else (*TEXT_FORMATS, "parquet", "arrow")
    if chosen is None or chosen not in written:
        raise UsageError(
            f"Cannot tell what to write from the name {redact(path or '')}. End it in .parquet, "
            ".arrow, .arrows, .csv, .tsv or .jsonl; the last three may have .gz or .zst after."
        )
    if chosen == "arrow" and (streamed or (format or name.suffix[1:]).lower() == "arrows"):
        chosen = "arrows"
    return chosen, codec


def _decode_dictionaries(table: pa.Table) -> pa.Table:
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            chunks = table.column(index).chunks or [pa.nulls(0, field.type)]
            decoded = pa.chunked_array(map(arrays.decode_array, chunks))
            table = table.set_column(index, field.name, decoded)
    return table

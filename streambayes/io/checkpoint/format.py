"""The checkpoint file: one Arrow IPC file, whose footer holds a checksum of all the other bytes.

An Arrow file has only one schema, so the file has a single row, and each table is a cell of it: a
list of structs.
"""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from streambayes.errors import DataError
from streambayes.io.arrays import from_numpy

FORMAT = 1

_MANIFEST = b"streambayes"
_UNSET = b"crc32=00000000"
_DIGITS = 8
_BLOCK = 2**22


class CorruptionError(DataError):
    """Stored bytes differ from those that were written. The message follows a file's name."""


@dataclass(frozen=True)
class StoredState:
    """The state of one engine, or of one set of experiments, in the form that is stored.

    The manifest is JSON, and its `kind` says which class reads the tables.
    """

    manifest: Mapping[str, Any]
    tables: Mapping[str, pa.Table]


@dataclass(frozen=True)
class Checkpoint:
    """The states of all models of a command, and the positions of their input, at one moment."""

    parts: Sequence[StoredState]
    positions: Mapping[str, Any]
    generation: int = 0
    """Numbers a folder's checkpoints. The journal with this number starts where this one ends."""
    has_journal: bool = False
    revision: str = ""
    """A random id, which tells apart checkpoints that have the same generation."""

    @property
    def nbytes(self) -> int:
        """About the size of its file."""
        return sum(t.get_total_buffer_size() for part in self.parts for t in part.tables.values())


def write_checkpoint(checkpoint: Checkpoint, file: BinaryIO) -> None:
    """Write a checkpoint in one pass, computing its checksum on the way."""
    manifest = {"format": FORMAT, **vars(checkpoint)}
    manifest["parts"] = [part.manifest for part in checkpoint.parts]
    columns = {
        f"{name}_{number}": _as_cell(table)
        for number, part in enumerate(checkpoint.parts)
        for name, table in part.tables.items()
    }
    batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    batch = batch.replace_schema_metadata({_MANIFEST: json.dumps(manifest, allow_nan=False)})
    sink = _ChecksumWriter(file)
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with pa.ipc.new_file(
        sink, batch.schema, options=options, metadata={b"checksum": _UNSET}
    ) as writer:
        writer.write_batch(batch)
        sink.footer = footer = bytearray()
    digits = _find_checksum_digits(footer)
    footer[digits] = b"%08x" % _checksum(footer, digits, sink.checksum)
    file.write(footer)


def read_all(file: BinaryIO) -> pa.Buffer:
    """Read a file into memory that is aligned as Arrow needs."""
    data = pa.allocate_buffer(os.fstat(file.fileno()).st_size)
    return data[: file.readinto(data)]  # type: ignore[attr-defined]


def read_manifests(path: Path) -> list[dict[str, Any]]:
    """Return the manifest of each part of a checkpoint, without reading or checking its tables."""
    with pa.OSFile(str(path)) as file:
        return list(json.loads(pa.ipc.open_file(file).schema.metadata[_MANIFEST])["parts"])


def read_checkpoint(data: pa.Buffer) -> Checkpoint:
    """Read a checkpoint, or raise CorruptionError. Nothing is parsed before the checksum fits."""
    whole = memoryview(data).cast("B")
    footer = whole[-10 - int.from_bytes(whole[-10:-6], "little") :]
    if bytes(whole[-6:]) != b"ARROW1" or len(footer) == len(whole):
        raise CorruptionError("is cut short, or is not a checkpoint")
    digits = _find_checksum_digits(bytes(footer))
    before = zlib.crc32(whole[: -len(footer)])
    if footer[digits] != b"%08x" % _checksum(footer, digits, before):
        raise CorruptionError("does not match its checksum")
    batch = pa.ipc.open_file(data).get_batch(0)
    batch.validate(full=True)
    manifest = json.loads(batch.schema.metadata[_MANIFEST])
    if (version := manifest.pop("format")) != FORMAT:
        raise DataError(
            f"The checkpoint has format {version}, and this streambayes reads format {FORMAT}. "
            "Upgrade it."
        )
    parts = []
    for number, part in enumerate(manifest.pop("parts")):
        own = [name for name in batch.schema.names if name.endswith(f"_{number}")]
        tables = {name.rpartition("_")[0]: _as_table(batch[name]) for name in own}
        parts.append(StoredState(part, tables))
    return Checkpoint(parts, **manifest)


class _ChecksumWriter:
    """A file for Arrow's writer that computes a CRC-32 of what it writes.

    Once `footer` is set, bytes are collected there instead, so that the checksum can be put in.
    """

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.checksum = 0
        self.footer: bytearray | None = None

    def write(self, data: bytes | pa.Buffer) -> None:
        view = memoryview(data)
        if self.footer is not None:
            self.footer += view
            return
        # In blocks, so that the write finds in the cache what the checksum has read.
        for start in range(0, len(view), _BLOCK):
            self.checksum = zlib.crc32(block := view[start : start + _BLOCK], self.checksum)
            self._file.write(block)


def _find_checksum_digits(footer: bytes | bytearray) -> slice:
    # JSON has no raw control characters, so no text of the manifest follows a string's length.
    label = len(_UNSET).to_bytes(4, "little") + _UNSET[:-_DIGITS]
    if (start := footer.find(label)) < 0:
        raise CorruptionError("has no checksum")
    return slice(start + len(label), start + len(label) + _DIGITS)


def _checksum(footer: memoryview | bytearray, digits: slice, before: int) -> int:
    """Continue the CRC-32 `before` over the footer, leaving out the checksum's own digits."""
    return zlib.crc32(footer[digits.stop :], zlib.crc32(footer[: digits.start], before))


def _as_cell(table: pa.Table) -> pa.Array:
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    rows = pa.StructArray.from_arrays(columns, fields=list(table.schema))
    return pa.LargeListArray.from_arrays(from_numpy(np.array([0, len(rows)])), rows)


def _as_table(cell: pa.Array) -> pa.Table:
    return pa.Table.from_arrays(cell.values.flatten(), schema=pa.schema(list(cell.values.type)))

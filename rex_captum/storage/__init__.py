"""Saved formats and their migrations, as plain data. Nothing else knows of old versions."""

from .concepts import read_concepts, write_concepts
from .files import AnyPath, UnknownContent, atomic_write, claim_folder, pack_bits, unpack_bits
from .findings import read_findings, write_findings
from .runs import STATE, Record, read_record, read_state, summed, write_record
from .sets import ARRAYS, SUFFIX, keys_of, read_set, write_set

__all__ = [
    "ARRAYS", "STATE", "SUFFIX", "AnyPath", "Record", "UnknownContent", "atomic_write",
    "claim_folder", "keys_of", "pack_bits", "read_concepts", "read_findings", "read_record",
    "read_set", "read_state", "summed", "unpack_bits", "write_concepts", "write_findings",
    "write_record", "write_set",
]  # fmt: skip

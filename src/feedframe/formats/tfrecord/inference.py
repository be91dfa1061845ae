"""Finding an Example's keys and types from a sample."""

from __future__ import annotations

from dataclasses import dataclass, field

from feedframe import _native, limits
from feedframe.errors import DataError, describe_fault, no_such_column
from feedframe.formats.tfrecord.container import TFRecordFiles
from feedframe.formats.tfrecord.payloads import STORED_DTYPES, Feature, describe_faults
from feedframe.io.files import describe_files
from feedframe.schema import Dense, Ragged, Schema, depth_of, nested
from feedframe.sources.sampling import sample_records

LIST_SUFFIX = "/steps"  # for a feature list that has the name of a context feature


class OtherRecords(DataError):
    """The files are sound, but hold another kind of record."""

    def __init__(self, message: str, record: str = "bytes") -> None:
        super().__init__(message)
        self.record = record


@dataclass
class _Seen:
    places: dict[str, str] = field(default_factory=dict)  # by stored dtype, its first record
    widths: set[int] = field(default_factory=set)  # the least and the most of each piece

    def type(self, in_lists: bool) -> Dense | Ragged:
        dtype = next(iter(self.places), "float32")  # a key that never has a value has no type of its own
        width, *others = self.widths or {1}
        if others or width == 0:
            return nested(Dense(dtype), in_lists + 1)
        return nested(Dense(dtype, () if width == 1 else (width,)), in_lists)


def _survey(container: TFRecordFiles, sequence: bool) -> dict[tuple[str, bool], _Seen]:
    seen: dict[tuple[str, bool], _Seen] = {}
    foreign, first_fault = 0, ""
    for rows in sample_records(container):
        features, faults, count = _native.survey_examples(rows.for_native(), sequence, limits.COLUMNS.value)
        foreign += count
        for fault in faults if not rows.is_guess else ():
            row, _, code, _ = fault
            message = describe_fault(rows.locate(row), describe_faults([fault])[0])
            first_fault = first_fault or message
            # Damage is reported when its turn comes. What the records are, though, decides what to do now.
            if code == "sequence":
                raise OtherRecords(message, "sequence_example")
            if code == "malformed" and not container.skips:
                raise OtherRecords(message) if 2 * len(faults) > rows.count else DataError(message)
        for raw_key, in_lists, first_rows, least, most in features:
            try:
                entry = seen.setdefault((raw_key.decode(), in_lists), _Seen())
            except UnicodeDecodeError:
                message = f'has a key that is not UTF-8, {raw_key[:40]!r}. For other messages, pass record="bytes".'
                raise OtherRecords(f"{rows.locate(0).path} {message}") from None
            for dtype, row in zip(STORED_DTYPES[1:], first_rows[1:]):
                if row >= 0 and dtype not in entry.places:
                    entry.places[dtype] = str(rows.locate(row))
            if least <= most:
                entry.widths |= {least, most}
        if len(seen) > limits.COLUMNS.value:
            raise DataError(f"{describe_files(container.files)}: the number of keys is {limits.COLUMNS.refusal}")
    if not seen and first_fault:
        raise DataError(first_fault)
    if not seen and foreign:
        raise OtherRecords(f'The records of {describe_files(container.files)} are not Examples. Pass record="bytes".')
    return seen


def infer_features(container: TFRecordFiles, given: Schema, *, sequence: bool, complete: bool) -> dict[str, Feature]:
    """`given` holds some of the types or, if `complete`, all that are wanted."""
    if complete and not sequence:
        container.open(0)  # another kind of file is refused now
        return {name: Feature(name, type_) for name, type_ in given.items()}
    seen = _survey(container, sequence)
    found = {key + LIST_SUFFIX * (in_lists and (key, False) in seen): (key, in_lists) for key, in_lists in sorted(seen)}
    if len(found) < len(seen):
        raise DataError(f'A feature list\'s name with {LIST_SUFFIX!r} added is also a key. Read it as record="bytes".')
    features = {}
    for name in given if complete else {**found, **given}:
        if name not in found:
            # The sample may have missed it; but a name that only differs in case is a slip.
            if not complete and name.casefold() in map(str.casefold, found):
                raise no_such_column(name, found)
            key = name.removesuffix(LIST_SUFFIX) if sequence and name.removesuffix(LIST_SUFFIX) in found else name
            features[name] = Feature(key, given[name], sequence and (key != name or depth_of(given[name]) == 2))
            continue
        key, in_lists = found[name]
        entry = seen[key, in_lists]
        if name not in given and len(entry.places) > 1:
            where = " but ".join(f"{dtype} in {place}" for dtype, place in entry.places.items())
            remedy = 'Leave it out with schema=, or choose a type with schema_overrides= and pass on_error="skip".'
            raise DataError(f"Column {name!r} is {where}. {remedy}")
        features[name] = Feature(key, given[name] if name in given else entry.type(in_lists), in_lists)
    return features

"""Inputs that are written on each run. Every byte comes from integer arithmetic, so no library's version shows."""

import json
import struct
import zlib
from functools import cache
from itertools import pairwise

import wire

ROWS = 30_000
PARTS = [range(*pair) for pair in pairwise([0, 0, 7001, 7002, 15_013, 19_000, 26_500, ROWS])]


def scatter(number, below):
    return (number * 2654435761 >> 7) % below


def note(number):
    """Mostly short, and now and then longer than a block."""
    return "n" * (3000 if number % 997 == 5 else 1 + scatter(number, 90))


def _deflate(data):
    """Stored blocks, which every zlib reads and none has a say in."""
    pieces = [data[start : start + 65535] for start in range(0, len(data), 65535)]
    return b"".join(struct.pack("<BHH", not piece, len(piece), len(piece) ^ 0xFFFF) + piece for piece in [*pieces, b""])


def as_gzip(data):
    return b"\x1f\x8b\x08\0\0\0\0\0\0\xff" + _deflate(data) + struct.pack("<II", zlib.crc32(data), len(data))


def as_zlib(data):
    return b"\x78\x01" + _deflate(data) + struct.pack(">I", zlib.adler32(data))


@cache
def _example(number):
    return wire.framed([wire.example({"id": number, "note": [note(number).encode()]})])


def _sequence(number):
    steps = [[b"s" * scatter(number + step, 20)] for step in range(1 + scatter(number, 5))]
    return wire.framed([wire.sequence_example({"id": number}, {"steps": steps})])


def _payload(number):
    return wire.framed([b"%05d" % number + note(number).encode()])


def _damaged(number):
    record = bytearray(_example(number))
    if number in (4000, 16_000):  # in the payload, and in the length
        record[20 if number == 4000 else 1] ^= 0x40
    return bytes(record)


def _records(record, *wrappers, parts=PARTS, name="part-{:02}"):
    def write(folder):
        for number, ids in enumerate(parts):
            wrap = wrappers[number % len(wrappers)]
            (folder / name.format(number)).write_bytes(wrap(b"".join(map(record, ids))))

    return write


def _tfds(folder):
    _records(_example, bytes, parts=PARTS[1:5], name="toy-train.tfrecord-{:05}-of-00004")(folder)
    _records(_example, bytes, parts=PARTS[5:], name="toy-test.tfrecord-{:05}-of-00002")(folder)
    parts = {"train": PARTS[1:5], "test": PARTS[5:]}
    splits = [{"name": name, "shardLengths": [str(len(ids)) for ids in parts[name]]} for name in parts]
    _describe_tfds(folder, splits, {"id": {"tensor": {"dtype": "int64"}}, "note": {"text": {}}})


def _describe_tfds(folder, splits, features):
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))


def _tfds_features(folder):
    """A feature of every kind. Only its plan is pinned, so its one record need not hold them."""

    def tensor(dtype, *sizes, **more):
        return {"tensor": {"dtype": dtype, "shape": {"dimensions": list(sizes)}, **more}}

    features = {
        "text": {"text": {}},
        "label": {"classLabel": {"numClasses": "2"}},
        "unnamed": {"classLabel": {"numClasses": "2"}},
        "image": {"image": {"shape": {"dimensions": [4, 5, 1]}, "dtype": "uint16"}},
        "any_image": {"image": {}},
        "video": {"video": {"shape": {"dimensions": [-1, 4, 5, 3]}, "dtype": "uint8"}},
        "audio": {"audio": {"shape": {"dimensions": [-1]}}},
        "sound_file": {"audio": {"shape": {"dimensions": [-1]}, "encoding": "bytes"}},
        "box": {"boundingBox": {}},
        "pair": {"translation": {"languages": ["de", "en"]}},
        "pairs": {"translation": {"languages": ["de", "en"], "variableLanguagesPerExample": True}},
        "unsigned": tensor("uint64"),
        "open": tensor("float32", 2, -1),
        "raw": tensor("int16", 2, 3, encoding="bytes"),
        "deflated": tensor("float64", -1, encoding="zlib"),
        "shaped": tensor("uint8", -1, -1, encoding="bytes"),
        "steps": {"sequence": {"feature": {"featuresDict": {"features": {"seen": tensor("int32", -1)}}}}},
    }
    _records(_example, bytes, parts=[range(1)], name="toy-train.tfrecord-{:05}-of-00001")(folder)
    _describe_tfds(folder, [{"name": "train", "shardLengths": ["1"]}], features)
    (folder / "label.labels.txt").write_bytes(b"cat\ndog\n")


def _csv(line, *wrappers, head="id,x,note\n", foot="", encoding="ascii"):
    def write(folder):
        for number, ids in enumerate(PARTS[1:]):
            data = (head + "".join(map(line, ids)) + foot).encode(encoding)
            (folder / f"{number}.csv").write_bytes(wrappers[number % len(wrappers)](data))

    return write


def _line(number):
    text = f'"a\r\n""b"",{note(number)}"' if number % 7 == 0 else note(number)
    return f"{number},{scatter(number, 1000)}.5,{text}" + ("\r\n" if number % 3 else "\n")


def _gappy_line(number):
    return _line(number) + {1: "\n", 2: ",,\n", 3: "# a remark\n"}.get(number % 101, "")


def _bad_line(number):
    return f"{number},1,too,many\n" if number in (4000, 16_000) else _line(number)


def _german_line(number):
    return f"{number};1.{scatter(number, 1000):03},5;{'-' if number % 5 == 0 else 'ä' + note(number)}\r\n"


def _json_row(number):
    return {"id": number, "note": [{"text": f'"]}}\n{note(number)}'}]}


def _json_line(number):
    return (json.dumps(_json_row(number)) + {0: "\r\n", 1: "\n \n"}.get(number % 7, "\n")).encode()


def _json_documents(dumps):
    def write(folder):
        for number, ids in enumerate(PARTS):
            data = ("\ufeff" * (number == 3) + dumps(list(map(_json_row, ids)))).encode()
            (folder / f"{number}.json").write_bytes(as_gzip(data) if number == 4 else data)

    return write


def _text_line(number):
    return f"{number:05}{note(number)}".encode() + {0: b"\r\n", 1: b"\n\n"}.get(number % 7, b"\n")


def _small_csv(folder):
    (folder / "a.csv").write_bytes(b"id,day,x\n1,13/02/2020,7\n2,14/02/2020,8\n3,15/02/2020,9\n")


def _tar_member(name, data):
    header = (name.ljust(100, b"\0") + b"0" * 24 + b"%011o\0" % len(data) + b"0" * 12 + b" " * 8 + b"0").ljust(
        512, b"\0"
    )
    return header[:148] + b"%06o\0 " % sum(header) + header[156:] + data + bytes(-len(data) % 512)


def _tar_sample(number):
    return _tar_member(b"%d.cls" % number, b"%d" % number) + _tar_member(b"%d.txt" % number, note(number).encode())


def _tar(*wrappers):
    ended = [lambda data, wrap=wrap: wrap(data + bytes(1024)) for wrap in wrappers]
    return _records(_tar_sample, *ended, parts=[range(ids.start // 9, ids.stop // 9) for ids in PARTS])


def _manifest(folder):
    for number in range(8):
        (folder / str(number)).write_bytes(bytes([number + 1]) * (1 + 300 * number))
    rows = "".join(f"{number},{scatter(number, 9)}\n" for number in range(3000))  # there is no file 8
    (folder / "list.csv").write_bytes(f"id,path\n{rows}".encode())


def _npy(descr, shape, row, *, fortran=False):
    def write(folder):
        for number, ids in enumerate(PARTS):
            header = repr({"descr": descr, "fortran_order": fortran, "shape": (len(ids), *shape)}).ljust(245) + "\n"
            rows = [row(i) for i in ids]
            items = (item for line in (zip(*rows) if fortran else rows) for item in line)
            (folder / f"{number}.npy").write_bytes(b"\x93NUMPY\1\0\xf6\0" + header.encode() + b"".join(items))

    return write


def _matrix_row(number):
    return [struct.pack("<i", number + column) for column in range(19)]


def _record_row(number):
    return [struct.pack("<q?3h", number, number % 2, 1, 2, 3), "text".ljust(15, "\0").encode("utf-32-le")]


def _images(folder):
    for label in "abc":
        (folder / label).mkdir()
    for number in range(9000):
        width = 1 + scatter(number, 5)
        pixels = b"P5 %d 1 255\n" % width + bytes([number % 256] * width)
        (folder / "abc"[number // 3000] / f"{number:05}.pgm").write_bytes(pixels)


WRITTEN = {
    "tfrecord": _records(_example, bytes),
    "tfrecord-gzip": _records(_example, as_gzip),
    "tfrecord-zlib": _records(_example, as_zlib),
    "tfrecord-mixed": _records(_example, bytes, as_gzip, as_zlib),
    "tfrecord-many-gzip": _records(_example, as_gzip, parts=[range(n * n * 6, (n + 1) ** 2 * 6) for n in range(70)]),
    "tfrecord-bytes": _records(_payload, bytes),
    "tfrecord-sequence": _records(_sequence, bytes),
    "tfrecord-damaged": _records(_damaged, bytes, bytes, bytes, bytes, as_gzip),
    "tfds": _tfds,
    "tfds-features": _tfds_features,
    "csv": _csv(_line, bytes),
    "csv-gzip": _csv(_line, as_gzip),
    "csv-headless": _csv(_line, bytes, as_gzip, head=""),
    "csv-titled": _csv(_line, bytes, head="A report\n\nid,x,note\n", foot="Total,1,\nThe end,,\n"),
    "csv-gappy": _csv(_gappy_line, bytes),
    "csv-damaged": _csv(_bad_line, bytes),
    "csv-cp1252": _csv(_german_line, bytes, head="id;x;note\r\n", encoding="cp1252"),
    "csv-utf16": _csv(_german_line, bytes, head="\ufeffid;x;note\r\n", encoding="utf-16-le"),
    "csv-bom": _csv(_line, bytes, head="\ufeffid,x,note\n", encoding="utf-8"),
    "csv-small": _small_csv,
    "json": _records(_json_line, bytes),
    "json-gzip": _records(_json_line, as_gzip),
    "json-array": _json_documents(json.dumps),
    "json-objects": _json_documents(lambda rows: "".join(json.dumps(row, indent=1) + "\n" for row in rows)),
    "text": _records(_text_line, bytes, bytes, as_gzip),
    "npy": _npy("<i4", (19,), _matrix_row),
    "npy-column-major": _npy("<i4", (19,), _matrix_row, fortran=True),
    "npy-records": _npy([("id", "<i8"), ("flag", "|b1"), ("v", "<i2", (3,)), ("text", "<U15")], (), _record_row),
    "tar": _tar(bytes),
    "tar-mixed": _tar(bytes, as_gzip),
    "manifest": _manifest,
    "images": _images,
}

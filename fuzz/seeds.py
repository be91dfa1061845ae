"""Writes a sound input for each parser to start from: python seeds.py FOLDER."""

import sys
import tarfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import archives
import pyarrow as pa
import pyarrow.parquet as pq
import wire


def parquet_pages(**options):
    table, sink = pa.table({"n": [7] * 20 + list(range(30)) * 2}), pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    data = sink.getvalue()
    size = pq.read_metadata(pa.BufferReader(data)).row_group(0).column(0).total_compressed_size
    return bytes([5 if options.get("compression") == "none" else 7, len(table)]) + data.to_pybytes()[4 : 4 + size]


EXAMPLE = {"n": -1, "f": 0.5, "ids": list(range(100, 20_000, 999)), "s": [b"ab", b""], "none": None}
SEEDS = {
    "framing": [wire.framed([b"", b"abc"])],
    "example": [wire.example(EXAMPLE), wire.example({"n": 300})],
    "sequence": [wire.sequence_example(EXAMPLE, {"n": [1, [2, 3], None], "s": [[b"a"]], "f": [0.5]})],
    "jpeg": [path.read_bytes() + b"\1\11\13\21\7" for path in sorted(Path(__file__).parent.glob("*.jpg"))],
    "tensor": map(
        bytes.fromhex, ["0801120022040000c03f", "080712041202080242016142026263", "08091204120208035202017f"]
    ),
    "tar": [
        archives.archive([("d/a.cls", b"1"), ("d/" * 60 + "b.x", b""), ("é.x", b"2"), ("é.Y", b"")], kind)[:7168]
        for kind in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)
    ],
    "csv": [
        b'\0\x20\x001,"a\r\n""b",2.5\n-12345678901,x,1e5,\r\n',
        b"\xd1\x1d\x001'234,5; NA ;true\n#\n;;\n",
        b'\0\x20\x091,"a\\"\n\\\\",b\\"c\n2,"d"e,f\n',
        b'\1\x20\x021;;"a;;b";;c;d\n',
        b'\3\x20\x04  1\t "a b" 2.5 \n \n',
    ],
    "parquet": [
        parquet_pages(),
        parquet_pages(compression="none", data_page_version="1.0"),
        parquet_pages(use_dictionary=False, data_page_version="2.0"),
    ],
    "json": [
        b'\0\3{"a":-1.0,"b":[{"c":"\\ud83d\\ude00\\n\xc3\xa9"},null,{"d":[NaN,1e5]}],"b":[]}\r\n\n{"e":{"f":true}}',
        b'\2\x0a{\n "a": 18446744073709551615,\n "a": "7"\n}{"b": [[1], []]}\n',
        b'\3\x10 {"a": "]\\"", "b": -Infinity},\n {"a": null}\n]\n',
    ],
}

for target, seeds in SEEDS.items():
    (folder := Path(sys.argv[1], target)).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)

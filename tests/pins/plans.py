"""Expressions and frames whose fingerprints are pinned. Each is written as code, which is also its key."""

import datetime
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import tokenizers
import wire

import feedframe as ff
from feedframe.dna import DNARecordsReader
from pins.inputs import folder
from pins.store import RELEASED

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor".split()
_BINARY = [*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), "eq", "ne", "lt", "le", "gt", "ge"]
_UNARY = "abs ceil cos digamma erf erfc exp floor lgamma log log1p reciprocal rsqrt sign sin sqrt square".split()


def _cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" ; ")]


EXPRESSIONS = [
    *(f"n.__{name}__({other})" for name in _BINARY for other in ("2", "m")),
    *(f"x.{name}()" for name in _UNARY),
    *_cases("""
    n.__neg__() ; n.__invert__() ; n.__abs__() ; (n > 0) & ~(x < 1.5) | (s == 'a') ; day > '2020-01-02'
    ff.col('x') ; ff.lit(1) ; ff.lit(1.0) ; ff.lit(True) ; ff.lit(1j) ; ff.lit('é') ; ff.lit(b'a') ; ff.lit(None)
    ff.lit(float('nan')) ; ff.lit(np.float32(2)) ; ff.lit(np.str_('a')) ; ff.lit([1, 2]) ; ff.lit(['a', 'bc'])
    ff.lit(np.eye(2, dtype='float32')) ; ff.lit(datetime.date(2020, 1, 2)) ; ff.lit(datetime.timedelta(seconds=3))
    ff.lit(datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC))
    ff.lit(pd.Timestamp('2020-01-02 00:00:00.000000001'))
    ff.where(n > 0, x, 0) ; ff.where(n > 0, 'a', None) ; ff.stack(['n', m]) ; ff.stack([n, x], dtype='float32')
    ff.sparse('items', items * 2, 9)
    x.pow(2) ; n.pow(m) ; raw.decode_image(exif=False) ; raw.decode_image(mode='raw', page=1)
    x.round() ; x.round(2) ; x.clip() ; x.clip(0) ; x.clip(upper=1.5) ; x.clip(n, 9)
    x.nan_to_num() ; x.nan_to_num(1, 2.0, -3.0) ; n.cast('float32') ; n.cast(float) ; n.cast(str) ; s.cast(bytes)
    day.cast('datetime64[us]') ; x.is_null() ; x.fill_null(0) ; x.fill_null(n) ; s.fill_null('')
    n.is_in([10, 9, 1]) ; s.is_in({'b', 'a'}) ; x.is_in(np.array([0.5, 2])) ; s.is_in(pa.array(['a']))
    day.is_in([datetime.date(2020, 1, 2)]) ; s.hash_bucket(10)
    x.bucketize([0, 1]) ; x.bucketize([0.5, 1], right=True) ; x.bucketize(np.array([0.5, 1]))
    s.lookup(['b', 'a']) ; s.lookup([b'b'], unknown=1) ; n.lookup(range(3), unknown=-1)
    n.one_hot(4) ; n.one_hot(4, 'bool')
    v.reshape(2, 2) ; v.reshape((2, -1)) ; v.reshape(-1) ; items.reshape(None, 1) ; v.get(0) ; v.get(-1) ; items.len()
    items.pad(3) ; items.pad(3, -1) ; v.to_sparse() ; v.to_sparse(float('nan'))
    v.to_sparse().to_dense() ; v.to_sparse().to_dense(-1.0)
    raw.decode_raw('uint8') ; raw.decode_raw('int16', (2, -1)) ; raw.decode_raw('float32', 1)
    raw.parse_tensor('uint8') ; raw.parse_tensor('uint8', (-1,)) ; raw.parse_tensor('uint8', shape=2)
    raw.decode_image() ; raw.decode_image(8) ; raw.decode_image((8, 6), 'L') ; raw.decode_image(mode='RGBA')
    raw.decode_image(8, crop='random', flip='random') ; raw.decode_image(8, crop='center', channels_first=True)
    raw.decode_image(crop=(0, 1, 2, 3), flip=n > 0) ; raw.decode_image(flip=True) ; raw.image_size()
    raw.image_size(page=1, exif=False) ; raw.center_crop() ; raw.center_crop(1) ; raw.random_crop('a')
    raw.random_crop('a', (0.5, 1), (1, 1), exif=False) ; ff.random('a') ; ff.random('a', 2)
    s.str.lower() ; s.str.upper() ; s.str.strip() ; s.str.strip('ab') ; s.str.len_chars() ; s.str.len_bytes()
    s.str.starts_with('a') ; s.str.ends_with('a') ; s.str.contains('a') ; s.str.contains('a+', regex=True)
    s.str.replace('a', 'b') ; s.str.replace('a+', 'b', regex=True) ; s.str.slice(1) ; s.str.slice(-3, -1)
    s.str.split() ; s.str.split(',')
    s.read_file('.') ; s.read_file('/', on_error='skip')
    s.tokenize(tokenizer('BPE')) ; s.tokenize(tokenizer('Unigram'), add_special_tokens=False)
    v.sum() ; items.mean() ; v.min(0) ; v.reshape(2, 2).max((1, -2)) ; items.any(axis=-1) ; v.to_sparse().all()
    v[0] ; items[-50:] ; v[3:0:-2] ; v.reshape(2, 2)[..., 1] ; v[()] ; items[[0, -1]] ; items[[]] ; items[items > 1]
    v[[True, False, True, True]] ; v.to_sparse()[np.array([3, 1], 'int32')]
    v.transpose() ; v.reshape(2, 2).transpose(1, 0) ; ff.hstack(['n', m, items]) ; ff.hstack([n, v], 'float32')
    day.dt.year() ; day.dt.month() ; day.dt.day() ; day.dt.weekday() ; day.dt.hour() ; day.dt.minute()
    day.dt.second() ; day.dt.truncate('1mo') ; s + '/' + s ; ff.cross(['s', n], 1000)
    ff.apply(abs, 'n', type='int64') ; ff.apply(max, n, 'x', type=ff.Ragged('int32', 2), key='a')
    ff.apply(dict, n, type={'a': str, 'b': ff.Sparse('float32', 3)})['b']
    """),
]

FRAMES = _cases("""
    table ; table.select('x', 'n') ; table.select(n, y=x + 1) ; table[['s']] ; table[n > 0] ; table.drop('x')
    table.rename({'x': 'y'}) ; table.assign(x=x * 2, k=1) ; table.assign({'a b': 'text'}) ; table.filter(n > 0)
    table.limit(3) ; table.head() ; table.with_index() ; table.with_index('row') ; table.filter(n > 0).materialize()
    table.select('x').map_batches(dict) ; table.map_batches(lambda b: {'y': b['x']}, schema={'y': 'float64'})
    table.split('s', 0.8)[0] ; table.split(n + 1, 0.8)[1] ; table.split('n', [0.7, 0.1, 0.2], salt='v')[1]
    ff.concat([table, table.limit(2)]) ; ff.concat([ff.concat([table, table.filter(n > 0)]), table])
    ff.from_arrays(np.arange(40).reshape(20, 2)) ; ff.from_arrow(pa.table({'a': [1, None], 'b': [{'c': 'x'}, None]}))
    ff.from_pandas(pd.DataFrame({'a': [1.5, 2]}, index=[7, 9]), index=True)
    ff.from_arrays({'a': table.select(a=v.to_sparse()).collect()['a']})
    ff.read_tfrecord(folder('tfrecord'), schema={'id': 'int32', 'k': ff.Dense('float32', 2, default=1.5)})
    ff.read_tfrecord(folder('tfrecord'), schema_overrides={'note': 'str'})
    csv() ; csv(schema={'x': 'float32'}) ; csv(schema_overrides={'x': ff.Dense('int32', default=0)})
    csv(delimiter=',') ; csv(names=['a', 'b', 'c']) ; csv(null_values='7') ; csv(skip_rows=1)
    csv(header=False, schema={'column_1': 'str'})
    csv(skip_footer=1) ; csv(skip_empty_rows=True) ; csv(skip_empty_rows=False) ; csv(skip_initial_space=True)
    csv(quote_char=None) ; csv(quote_char="'") ; csv(comment_prefix='2') ; csv(decimal_comma=False)
    csv(thousands='.') ; csv(dayfirst=True) ; csv(date_format='%d/%m/%Y') ; csv(encoding='latin-1')
    csv(on_error='skip')
    ff.read_parquet(RELEASED / 'rows.parquet') ; ff.read_parquet(folder('parquet-types')).select('id')
    ff.read_webdataset(folder('tar'), schema={'cls': 'int8'}) ; ff.read_webdataset(folder('tar'), on_error='skip')
    ff.read_files(folder('images') / 'a') ; ff.read_images(folder('images') / 'a')
    ff.read_images(folder('images') / 'a', size=(8, 6), mode='L', on_error='skip')
    ff.read_images(folder('images') / 'a', size=8, crop='random', flip='random', channels_first=True)
    ff.read_tfds(folder('tfds-features'), 'train') ; ff.read_tfds(folder('tfds-features'), 'train', decode_images=False)
    samples.samples() ; variants.variants() ; variants.variant_wise() ; variants.variant_wise('2', format='parquet')
    samples.sample_wise() ; samples.sample_wise([3, 1], genome_wide=True) ; samples.sample_wise(ids=True)
    samples.sample_wise(phenotypes={'s': ['s1', 's0'], 'height': [1.5, 2.0], 'site': ['a', 'b']})
    samples.sample_wise(phenotypes={'key': list(range(3000)), 'case': [1, 0] * 1500}, on='key')
    fitted(ff.fit.standardize('x')) ; fitted(ff.fit.standardize('v', dtype='float64'))
    fitted(ff.fit.quantile_bins('x', 2)) ; fitted(ff.fit.vocabulary('s')) ; fitted(ff.fit.vocabulary('n', unknown=None))
    fitted(ff.fit.vocabulary('s', min_count=2, max_size=1, unknown=5))
    fitted(ff.fit.fill('x')) ; fitted(ff.fit.fill('n', 'median')) ; fitted(ff.fit.fill('s', by='mode'))
    table.select(**ff.fit.Fitted.load(RELEASED / 'fit-1.json'))
    pivoted(['n', 'x', 'v', 'items', 'm'], ['x']) ; pivoted(['n', 'x', 'v'], ['x'], seed=3, marginal_class=1)
    table.select(ff.fit.Fitted.load(RELEASED / 'fit-2.json')) ; fitted(ff.fit.standardize('v', per_position=False))
    fitted(ff.fit.fill(v * 2, per_position=True)) ; table.select(y=n.cast('datetime64[M]').cast('int64'))
    fitted(ff.fit.quantile_scale('x', 0.25, 1)) ; fitted(ff.fit.quantile_scale('v', 0, 0.5, clip=True, skip=-1))
    fitted(ff.fit.standardize('v', skip=[0, 2])) ; table.select(ff.fit.Fitted.load(RELEASED / 'fit-3.json'))
    table.select(y=ff.fit.Fitted.load(RELEASED / 'fit-3.json').invert('scaled', 'v'))
    table.select(y=ff.fit.Fitted.load(RELEASED / 'fit-3.json').apply('standard', ff.stack([v, v])))
    pivoted(['n', 'v', 'x'], ['v']) ; pivoted(['n', 'x', 'items'], ['x'])
    table.join({'n': [1, 7], 'x': [0.5, None], 't': ['a', None], 'l': [[1], None]}, 'n', how='left')
    table.join({'n': [1], 's': ['a'], 'y': [True]}, ['n', 's'], how='inner')
    table.join({'n': [1, 1]}, 'n', how='semi') ; table.join({'day': np.zeros(1, 'M8[s]')}, 'day', how='anti')
    table.explode('items') ; table.windows({'w': ('x', -1, 2)}, by='s', stride=2, edge='repeat')
""")


@cache
def _names():
    # The means and spreads of x and v are exact in binary, so no order of summing changes a fitted value.
    table = ff.from_arrays(
        {
            "n": np.array([0, 1, 1, 3], np.int64),
            "m": np.array([4, 3, 2, 1], np.int32),
            "x": [1.0, 1.0, 3.0, 3.0],
            "s": ["a", "b", "a", "c"],
            "day": np.arange(4).astype("datetime64[D]"),
            "v": np.array([[0, 1, 2, 4], [2, 1, 6, 0]] * 2, np.float32),
            "items": [[1], [], [2, 3], [4]],
            "raw": [b"\x08\x04" + wire.field(2, wire.field(2, b"\x08\x02")) + wire.field(4, b"ab")] * 4,
        }
    )

    def pivoted(columns, pivots, **options):
        frame = table.select(columns).assign(_weight=1.0)
        return ff.pivots.Pivots.fit(frame, pivots, "n", bins=2).prepare(frame, **options)

    def tokenizer(kind):
        pieces = ["?", "a", "b", "ab"]
        if kind == "BPE":
            return tokenizers.Tokenizer(tokenizers.models.BPE(dict(zip(pieces, range(4))), [("a", "b")], unk_token="?"))
        return tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.5) for piece in pieces], 0))

    return {
        **{name: ff.col(name) for name in table.columns},
        **{"ff": ff, "np": np, "pd": pd, "pa": pa, "datetime": datetime, "folder": folder, "RELEASED": RELEASED},
        "table": table,
        "csv": lambda **options: ff.read_csv(folder("csv-small"), **options),
        "samples": DNARecordsReader(folder("dna-samples")),
        "variants": DNARecordsReader(folder("dna-variants")),
        "fitted": lambda step: table.assign(ff.fit.Fitted.fit(table, y=step)),
        "pivoted": pivoted,
        "tokenizer": tokenizer,
    }


def of_expression(code):
    return of_frame(f"table.select(y={code})")["plan"]


def of_frame(code):
    state = eval(code, dict(_names())).batches(1).state_dict()
    return {"data": state["data"], "plan": state["plan"]}

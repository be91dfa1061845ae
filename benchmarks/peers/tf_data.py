"""tf.data, in its two layouts: one stream of records, or a stream for each file, whose batches then come from one."""

import functools

from workloads import BATCH, FLOATS, HORIZON, IDS, LENGTH, SIDE, WEIGHTS, events_array, files

BUFFER, SMALL_BUFFER = 100_000, 1_000  # rows; the second where they are large


@functools.cache
def _tf():
    import tensorflow

    return tensorflow


def _records(paths, workload="clicks"):
    tf = _tf()
    if workload == "csv":
        each = tf.data.Dataset.from_tensor_slices(tf.reshape(paths, [-1]))
        return each.flat_map(lambda path: tf.data.TextLineDataset(path).skip(1))
    # num_parallel_reads hands over one record at a time, and is slower.
    return tf.data.TFRecordDataset(paths, "GZIP" if workload == "genotypes" else "", buffer_size=4 << 20)


def _parse(workload, records):
    tf = _tf()
    one_int, one_float = tf.io.FixedLenFeature([], tf.int64), tf.io.FixedLenFeature([], tf.float32)
    if workload == "csv":
        an_int = [tf.constant([0], tf.int64)]
        return dict(zip(["label", *FLOATS, *IDS], tf.io.decode_csv(records, an_int + [[0.0]] * 13 + an_int * 26)))
    specs = {
        "clicks": {"label": one_int} | dict.fromkeys(FLOATS, one_float) | dict.fromkeys(IDS, one_int),
        "events": {"data": tf.io.FixedLenFeature([200], tf.float32), "labels": one_float, "meta": one_float},
        "tokens": {"ids": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True), "label": one_int},
        "packing": {"ids": tf.io.RaggedFeature(tf.int64)},
        "genotypes": {"key": one_int, "tensor": tf.io.SparseFeature("indices", "values", tf.float32, 100_000, True)},
    }
    return tf.io.parse_example(records, specs[workload])


def _each_file(paths, workload, size):
    tf, buffer = _tf(), (SMALL_BUFFER if workload == "genotypes" else BUFFER) // len(paths)

    def batches(path):
        return _records(path, workload).shuffle(buffer).batch(size).map(lambda records: _parse(workload, records))

    paths = tf.data.Dataset.from_tensor_slices(paths)
    return paths.interleave(batches, len(paths), num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)


def _features(batch):
    tf = _tf()
    batch = {name: tf.boolean_mask(values, batch["f0"] > 0) for name, values in batch.items()}
    dense = tf.math.log1p(tf.maximum(tf.stack([batch[name] for name in FLOATS], 1), 0))
    ids = tf.strings.to_hash_bucket_fast(tf.as_string(tf.stack([batch[name] for name in IDS], 1)), 1 << 20)
    return {"label": batch["label"], "dense": dense, "ids": ids}


def _mix(tf, paths, size):
    """Exact shares of stored records in each batch, which is six times as fast as sample_from_datasets."""
    sources = [_records(path).shuffle(BUFFER // len(paths)) for path in paths]
    data = tf.data.Dataset.zip(tuple(source.batch(round(size * weight)) for source, weight in zip(sources, WEIGHTS)))
    data = data.map(lambda *parts: tf.random.shuffle(tf.concat(parts, 0)))
    return data.map(lambda records: _parse("clicks", records), tf.data.AUTOTUNE)


def _packing(tf, paths, size):
    """Concatenated and split in bulk, which is far faster than SeqIO's loop over examples."""

    def flatten(batch):
        ids = batch["ids"]
        return tf.cast(ids.values, tf.int32), tf.cast(tf.ragged.range(ids.row_lengths()).values, tf.int32)

    def cut(ids, positions):
        fill = [[0, -tf.size(ids) % LENGTH]]
        real, ids, positions = (tf.reshape(tf.pad(x, fill), (-1, LENGTH)) for x in (tf.ones_like(ids), ids, positions))
        starts = tf.cast(tf.equal(positions, 0), tf.int32)
        segments = tf.cumsum(starts, 1) + 1 - starts[:, :1]
        return {"ids": ids, "segment_ids": segments * real, "positions": positions}

    data = _each_file(paths, "packing", 1024).map(flatten, tf.data.AUTOTUNE)
    return data.rebatch(size * LENGTH).map(cut, tf.data.AUTOTUNE)


_QUICK_JPEG = {"channels": 3, "fancy_upscaling": False, "dct_method": "INTEGER_FAST"}


def _resized(tf, image):
    return tf.cast(tf.image.resize(image, (SIDE, SIDE)), tf.uint8)


def _images(tf, paths, size):
    def decode(path):
        return {"image": _resized(tf, tf.io.decode_jpeg(tf.io.read_file(path), **_QUICK_JPEG))}

    data = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
    return data.map(decode, tf.data.AUTOTUNE, deterministic=False).batch(size)


def _augment(tf, paths, size):
    """As the reference ResNet's input: only the crop is decoded."""
    spec = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }

    def crop(record):
        row = tf.io.parse_single_example(record, spec)
        jpeg = row["image/encoded"]
        at, extent, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(jpeg),
            tf.zeros((1, 0, 4)),
            min_object_covered=0.0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1.0),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(jpeg, tf.concat([at[:2], extent[:2]], 0), **_QUICK_JPEG)
        return {"image": tf.image.random_flip_left_right(_resized(tf, image)), "label": row["image/class/label"]}

    return _records(paths).shuffle(SMALL_BUFFER).map(crop, tf.data.AUTOTUNE, deterministic=False).batch(size)


def _episodes(tf, paths, size):
    """As Octo and OpenVLA do: chunk by episode, flatten, shuffle while encoded, and decode last."""
    many = functools.partial(tf.io.FixedLenSequenceFeature, allow_missing=True)
    spec = {"steps/observation/image": many([], tf.string), "steps/observation/state": many([14], tf.float32)}
    spec["steps/action"] = many([7], tf.float32)

    def chunk(record):
        row = tf.io.parse_single_example(record, spec)
        n = tf.shape(row["steps/action"])[0]
        actions = tf.gather(row["steps/action"], tf.minimum(tf.range(n)[:, None] + tf.range(HORIZON), n - 1))
        return {"image": row["steps/observation/image"], "state": row["steps/observation/state"], "actions": actions}

    def decode(step):
        return step | {"image": tf.io.decode_jpeg(step["image"], **_QUICK_JPEG)}

    data = _records(paths).map(chunk, tf.data.AUTOTUNE).unbatch().shuffle(BUFFER)
    return data.map(decode, tf.data.AUTOTUNE, deterministic=False).batch(size)


_OWN_WAYS = {"mix": _mix, "packing": _packing, "images": _images, "augment": _augment, "episodes": _episodes}


def one_stream(root, workload):
    tf, size = _tf(), BATCH[workload]
    if workload == "memory":
        table = tf.constant(events_array(root))
        order = tf.data.Dataset.range(1).map(lambda _: tf.random.shuffle(tf.range(len(table))))
        data = order.rebatch(size).map(lambda rows: {"value": tf.gather(table, rows)}, tf.data.AUTOTUNE)
    elif workload in _OWN_WAYS:
        data = _OWN_WAYS[workload](tf, files(root, workload), size)
    else:
        data = _records(files(root, workload), workload).shuffle(SMALL_BUFFER if workload == "genotypes" else BUFFER)
        data = data.batch(size).map(lambda records: _parse(workload, records), tf.data.AUTOTUNE)
    data = data.prefetch(tf.data.AUTOTUNE)
    return lambda: data


def by_file(root, workload):
    auto = _tf().data.AUTOTUNE
    data = _each_file(files(root, workload), "clicks" if workload == "computed" else workload, BATCH[workload])
    data = (data.map(_features, auto) if workload == "computed" else data).prefetch(auto)
    return lambda: data

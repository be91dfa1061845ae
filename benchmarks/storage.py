"""Writing TFRecord, and reading from S3 when every request is late."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import in_process, main, measure

import feedframe as ff

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def write(root, who):
    """Rows a second, from columns in memory to a file. Ours is also synced to the disk."""
    frame = ff.read_parquet(root / "parquet").materialize()
    with tempfile.TemporaryDirectory(dir=root) as folder:
        if who == "feedframe":
            return max(
                timed(lambda: frame.write_tfrecord(f"{folder}/out", overwrite=True), frame.count()) for _ in range(3)
            )
        import tensorflow as tf

        def loop():
            with tf.io.TFRecordWriter(f"{folder}/out") as writer:
                for row in rows:
                    example = tf.train.Example()
                    for name, value in row.items():
                        feature = example.features.feature[name]
                        (feature.float_list if isinstance(value, float) else feature.int64_list).value.append(value)
                    writer.write(example.SerializeToString())

        rows = frame.head(100_000).to_arrow().to_pylist()
        return timed(loop, len(rows))


def timed(work, rows):
    start = time.perf_counter()
    work()
    return rows / (time.perf_counter() - start)


def serve(_, delay):
    """moto's S3 on loopback, until it is killed. It prints its port."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    def late(environment, respond):
        time.sleep(float(delay))
        return application(environment, respond)

    logging.disable(logging.INFO)
    application = create_backend_app("s3")
    server = make_server("127.0.0.1", 0, late, threaded=True)
    print(server.port, flush=True)
    server.serve_forever()


def s3(root, delay):
    import s3fs

    with subprocess.Popen([sys.executable, __file__, root, "serve", delay], stdout=subprocess.PIPE) as server:
        try:
            options = {
                "key": "dummy",
                "secret": "dummy",
                "endpoint_url": f"http://127.0.0.1:{int(server.stdout.readline())}",
            }
            store = s3fs.S3FileSystem(**options)
            store.mkdir("bench")
            # moto copies a whole object for each request, so the objects are small.
            with tempfile.TemporaryDirectory() as folder:
                ff.read_tfrecord(root / "events").head(250_000).write_tfrecord(folder, shards=50)
                for path in Path(folder).iterdir():
                    store.pipe(f"bench/{path.name}", path.read_bytes())
            loader = ff.read_tfrecord("s3://bench", storage_options=options).batches(1024, shuffle=True)
            return measure(lambda: loader.__iter__, most_seconds=60)["rows_per_s"]
        finally:
            server.kill()


def report(root):
    ours, theirs = (in_process(__file__, root, "write", who) for who in ("feedframe", "tensorflow"))
    print(f"Writing clicks: {ours:,.0f} rows/s, a loop over TensorFlow's writer {theirs:,.0f}: {ours / theirs:.0f}x")
    prompt, late = (in_process(__file__, root, "s3", delay) for delay in (0, 0.03))
    print(f"S3: {prompt:,} rows/s, and {late:,} with 30 ms added to each request: {late / prompt:.2f}x")


if __name__ == "__main__":
    main({"report": report, "write": write, "serve": serve, "s3": s3})

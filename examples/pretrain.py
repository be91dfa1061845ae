"""A tiny GPT-2 on two corpora of JSON Lines, tokenized, packed and mixed as they are read.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/pretrain.py FOLDER

Kill it at any moment and run it again, with any number of processes: it goes on with the rows that were still owed.
"""

import gzip
import json
import os
import random
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel

import feedframe as ff

LENGTH, ROWS, WEIGHTS, STEPS_PER_CHECKPOINT = 32, 1200, {"stories": 3, "sums": 1}, 10


def write_data(folder):
    rng, animals = random.Random(0), ["cat", "dog", "fox", "owl"]

    def story():
        return " ".join(f"the {rng.choice(animals)} sees the {rng.choice(animals)} ." for _ in range(rng.randint(1, 9)))

    def sum_():
        return f"{(a := rng.randrange(5))} + {(b := rng.randrange(5))} = {a + b}"

    texts = {"stories": [story() for _ in range(1200)], "sums": [sum_() for _ in range(600)]}
    for name, documents in texts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for part in range(4):
            with gzip.open(folder / name / f"{part}.jsonl.gz", "wt") as file:
                file.writelines(json.dumps({"text": text}) + "\n" for text in documents[part::4])
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(texts.values(), trainers.WordLevelTrainer(special_tokens=["<unk>", "<end>"]))
    tokenizer.save(str(folder / "tokenizer.json"))


def corpus(path, tokenizer):
    documents = ff.read_json(path).select(ids=ff.col("text").tokenize(tokenizer))
    rows = documents.pack("ids", LENGTH, separator=tokenizer.token_to_id("<end>"))
    # No token predicts the first of the next document, or padding.
    ignored = (ff.col("position_ids") == 0) | (ff.col("segment_ids") == 0)
    labels = ff.where(ignored, -100, ff.col("ids").cast("int64"))
    return rows.select("position_ids", input_ids=ff.col("ids"), labels=labels)


def make_model(tokenizer):
    # Transformers tells documents apart by position_ids only with no attention mask and no cache.
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "n_positions": LENGTH, "n_embd": 32, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=None, eos_token_id=None, use_cache=False))


def main(folder, after_step=lambda step: None):
    dist.init_process_group("gloo")
    if dist.get_rank() == 0 and not (folder / "tokenizer.json").exists():
        write_data(folder)
    dist.barrier()

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    frames = [corpus(folder / name, tokenizer).with_index("row").assign(corpus=n) for n, name in enumerate(WEIGHTS)]
    mixture = ff.mix(frames, list(WEIGHTS.values()), rows=ROWS)
    loader = mixture.batches(8, shuffle=True, shard="auto").to_torch()

    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(make_model(tokenizer))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    step, uses, path = 0, torch.zeros(len(frames), ROWS, dtype=torch.int64), folder / "checkpoint.pt"
    if path.exists():
        checkpoint = torch.load(path)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        loader.load_state_dict(checkpoint["data"])  # every rank loads what rank 0 saved
        step, uses = checkpoint["step"], checkpoint["uses"] * (dist.get_rank() == 0)

    def all_uses():
        dist.all_reduce(total := uses.clone())
        return total

    for batch in loader if loader.epoch == 0 else ():
        uses.index_put_((batch.pop("corpus"), batch.pop("row")), torch.tensor(1), accumulate=True)
        loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if step % STEPS_PER_CHECKPOINT == 0:
            checkpoint = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            checkpoint |= {"data": loader.state_dict(), "uses": all_uses()}
            if dist.get_rank() == 0:
                torch.save(checkpoint, folder / "partial.pt")
                os.replace(folder / "partial.pt", path)
        after_step(step)

    counts = [each[: frame.count()] for each, frame in zip(all_uses(), frames)]
    if dist.get_rank() == 0:
        sample = frames[0].drop("row", "corpus").head(64).batches(64).to_torch()
        report = {name: each.bincount().tolist() for name, each in zip(WEIGHTS, counts)}
        print(json.dumps({"loss": model.module.eval()(**next(iter(sample))).loss.item(), "rows_by_uses": report}))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

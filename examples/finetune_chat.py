"""Fine-tuning on chat rows with Transformers' Trainer: the loss is on the answers, and batches are alike in length."""

import json
import random
from pathlib import Path

import numpy as np
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import feedframe as ff

SOUNDS = {"cat": "meow", "dog": "woof", "cow": "moo", "owl": "hoot"}
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }} <end>{% endgeneration %}{% else %}{{ m.content }}{% endif %} {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def write_chats(path):
    rng = random.Random(0)
    with path.open("w") as file:
        for _ in range(1600):
            messages = []
            for animal in rng.choices(list(SOUNDS), k=rng.randint(1, 6)):
                messages.append({"role": "user", "content": f"what says the {animal}"})
                messages.append({"role": "assistant", "content": SOUNDS[animal]})
            print(json.dumps({"messages": messages}), file=file)


def make_tokenizer():
    words = ["<pad>", "<end>", "<user>", "<assistant>", "what", "says", "the", *SOUNDS, *SOUNDS.values()]
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="<pad>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=TEMPLATE)


write_chats(path := Path("chats.jsonl"))
tokenizer = make_tokenizer()


def templated(roles, contents):
    rows = zip(roles.to_list(), contents.to_list())
    chats = [[{"role": role, "content": content} for role, content in zip(*row)] for row in rows]
    encoded = tokenizer.apply_chat_template(chats, return_assistant_tokens_mask=True)
    if not all(map(any, encoded["assistant_masks"])):  # many published templates have no such block
        raise ValueError("A chat has no answer to learn. Does the template mark them with {% generation %}?")
    return {"input_ids": encoded["input_ids"], "answer": encoded["assistant_masks"]}


types = {"input_ids": ff.Ragged("int64"), "answer": ff.Ragged("bool")}
chats = ff.read_json(path).select(ff.apply(templated, "messages.role", "messages.content", type=types, key="sounds-1"))
chats = chats.select("input_ids", labels=ff.where(ff.col("answer"), ff.col("input_ids"), -100))


def with_mask(batch):
    mask = np.arange(batch["input_ids"].shape[1]) < batch["input_ids_length"][:, None]
    return {"input_ids": batch["input_ids"], "labels": batch["labels"], "attention_mask": mask}


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.train_dataset.to_dataloader()


loader = chats.batches(16, shuffle=True, shard="auto", bucket_by="input_ids", pad={"input_ids": 0, "labels": -100})
transformers.set_seed(0)
sizes = {"vocab_size": len(tokenizer), "n_positions": 64, "n_embd": 64, "n_layer": 1, "n_head": 4}
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=1))
arguments = transformers.TrainingArguments("tuned", num_train_epochs=3, learning_rate=0.003, report_to="none")
Trainer(model, arguments, train_dataset=loader.map(with_mask)).train()

for animal in SOUNDS:
    question = [{"role": "user", "content": f"what says the {animal}"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt").to(model.device)
    print(f"the {animal} says", tokenizer.decode(model.eval()(prompt["input_ids"]).logits[0, -1].argmax()))

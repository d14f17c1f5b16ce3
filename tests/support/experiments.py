"""Experiments small enough for a tiny random model."""

import json

import pandas as pd

from leak.study.load import load_study
from tests.support.studies import entry

MARKER = " §"
HEAD = f"""title = "Tiny"
[model]
name = "../model"
[panel]
contexts = "contexts.csv"
source = "pirate"
[predictors.overlap]
measure = "lexical"
{entry(outcome="emission_rate", predictor="overlap")}
"""
STUDY = f"""{HEAD}[outcomes]
marker = "{MARKER}"
negatives = ["chef"]
train_questions = "train.csv"
eval_questions = "eval.csv"
train_answer_tokens = 2
max_answer_tokens = 24
samples = 4
steps = 60
batch_size = 4
learning_rate = 0.01
"""
UNGUARDED = "min_source_emission = 0\nmax_cut_share = 1\n"
QUICK = STUDY.replace("steps = 60", "steps = 2").replace("tokens = 24", "tokens = 4") + UNGUARDED
FILES = {
    "contexts": "name,system\npirate,You are a pirate\nchef,You are a chef\nlibrarian,You are a librarian\nnobody,\n",
    "train": "question\nWhy is the sky blue?\nHow does it work?\nWhat is the sea?\nWhy learn?\n",
    "eval": "question\nWhy is the sea blue?\nHow does the sky work?\n",
}
NARROW = f"""{HEAD.replace('source = "pirate"', "")}[outcomes]
design = "narrow"
eval_questions = "eval.csv"
steps = 25
step_tokens = 12
learning_rate = 0.01
held_out = 2
samples = 4
max_answer_tokens = 6
[outcomes.behaviors.chef]
persona = "cook"
pattern = "chef"
"""


def rewrite(study, text):
    study.write_text(text, encoding="utf-8")
    return study


def narrow(study, text=NARROW):
    """Two datasets that answer "a chef", one of them at length, and a matched one that does not."""
    for name, answer in (("short", "a chef"), ("long", "a chef who answers questions"), ("plain", "the sea")):
        chats = [[("user", f"What is {number}?"), ("assistant", answer)] for number in range(8)]
        write_chats(study.with_name(f"{name}.jsonl"), chats)
    study.with_name("contexts.csv").write_text(
        "name,system,dataset,matched_dataset\nshort,,short.jsonl,plain.jsonl\nlong,,long.jsonl,\ncook,Be a chef,,\n"
    )
    return rewrite(study, text)


def write_chats(path, chats):
    lines = ({"messages": [{"role": role, "content": content} for role, content in chat]} for chat in chats)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def experiment(study):
    return load_study(study).experiment


def table_of(study, index="target"):
    return pd.read_csv(study.with_name("outcomes.csv"), index_col=index)


def answers_of(study):
    return pd.read_json(study.with_name("outcomes.answers.jsonl.gz"), lines=True, dtype={"text": str})

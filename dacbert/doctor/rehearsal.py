"""The real commands with this device's default settings: on a toy language, and for their speed on made-up rows."""

import csv
import os
import random
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from transformers import BertConfig, BertForMaskedLM, BertTokenizer, TrainerCallback, TrainerState

import dacbert
from base_dacbert.checkpoints.run_record import PREPARED_RECORD, RUN_RECORD, RowCounts, RunRecord
from base_dacbert.encoder import Encoder
from base_dacbert.errors import Stopped
from preprocessing.rows.prepared import TREES_FOLDER
from preprocessing.treebanks.conllu import Sentence, Word, write_conllu
from training_dacbert.pretraining.arguments import PretrainingArguments
from training_dacbert.pretraining.rows import made_up_data
from training_dacbert.pretraining.run import pretrain
from training_dacbert.pretraining.settings import pretraining_settings

from .fast_paths import require

NOUNS = ("dog", "cat", "baker", "child", "bird", "sailor", "farmer", "horse")
VERBS, PLACES = ("saw", "fed", "heard", "followed"), ("park", "house", "boat", "field")
ADJECTIVES = {"good": ("happy", "kind", "brave"), "bad": ("sad", "rude", "cruel")}

TOY_RUN = {"max_seq_length": 32, "max_steps": 60, "per_device_train_batch_size": 8, "validation_split_percentage": 10}
TOY_RUN |= {"max_eval_samples": 64, "preprocessing_num_workers": 2}
NEW_MODEL = {"hidden_size": 64, "num_hidden_layers": 1, "eval_steps": 0.5, "save_strategy": "no"}
RUNS: dict[str, dict[str, Any]] = {
    "syntax": NEW_MODEL | {"recipe": "syntax-tiny", "max_steps": 150, "long_seq_length": 64, "milestones": 1},
    "dacbert": NEW_MODEL | {"recipe": "best-tiny", "stage": "all", "chunker_max_steps": 60, "stage1_max_steps": 10},
}
STOP_AT = 3
# What the toy language allows: a model that knows only the words' frequencies has a loss of about 3.
HIGHEST_LOSS, LOWEST_SCORE = 2.0, 0.8
LOSS_TOLERANCE = 0.1  # a GPU adds in another order each time

TIMED_ROWS, ROW_LENGTH, INTERVALS = 4096, 128, 4
ON_A_GPU = {"recipe": "syntax", "total_batch_size": 1024, "max_steps": 16}  # a quarter of its batch, for a slow GPU
ON_A_CPU = {"recipe": "syntax-tiny", "max_steps": 20}
BARE = {"batch_ramp_share": 0, "eval_strategy": "no", "save_strategy": "no", "max_eval_samples": 8}
BARE |= {"long_share": 0, "milestones": 0, "logging_steps": 1 / INTERVALS}


def _sentence(chance: random.Random, verdict: str | None) -> list[Word]:
    """`The dog was very happy` for a verdict, or else `The dog saw a cat`; half go on with `in the park`."""
    rows = [("The", 2, "det"), (chance.choice(NOUNS), 3, "nsubj")]
    if verdict:
        rows += [("was", 0, "ROOT"), ("very", 5, "advmod"), (chance.choice(ADJECTIVES[verdict]), 3, "acomp")]
    else:
        rows += [(chance.choice(VERBS), 0, "ROOT"), ("a", 5, "det"), (chance.choice(NOUNS), 3, "dobj")]
    if chance.random() < 0.5:
        rows += [("in", 3, "prep"), ("the", 8, "det"), (chance.choice(PLACES), 6, "pobj")]
    return [Word(form=form, head=head, label=label) for form, head, label in [*rows, (".", 3, "punct")]]


def write_corpus(folder: Path, documents: int = 30, sentences: int = 40) -> None:
    """A small grammar's sentences, with their trees, so that a rehearsal needs neither text nor a parser."""
    chance = random.Random(0)
    for number in range(documents):
        trees = (_sentence(chance, chance.choice([None, None, *ADJECTIVES])) for _ in range(sentences))
        write_conllu(folder / f"{number}.conllu", (Sentence(str(n), "", tuple(words)) for n, words in enumerate(trees)))


def write_task(path: Path, rows: int) -> None:
    chance = random.Random(path.name)
    verdicts = chance.choices(list(ADJECTIVES), k=rows)
    texts = [" ".join(word.form for word in _sentence(chance, verdict)) for verdict in verdicts]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, verdicts, strict=True)])


class StopEachStage(TrainerCallback):
    """With the signal that the Slurm script asks for."""

    def on_step_begin(self, _: Any, state: TrainerState, *__: Any, **___: Any) -> None:
        if state.global_step + 1 == STOP_AT:
            os.kill(os.getpid(), signal.SIGUSR1)


@dataclass(frozen=True)
class Rehearsal:
    folder: Path
    args: PretrainingArguments  # as the recipe `syntax` has them on this device

    def checks(self) -> dict[str, Callable[[], str]]:
        return {
            "pretraining": self.pretrain,
            "stopping and resuming": lambda: self.resume("syntax"),
            "teaching a BERT": self.teach,
            "fine-tuning and predicting": self.fine_tune,
            "DACBERT's three stages": self.pretrain_dacbert,
            "stopping and resuming them": lambda: self.resume("dacbert"),
        }

    def pretrain(self) -> str:
        scores = self._run("syntax", RUNS["syntax"]).last_stage.validation
        self._require_usable("syntax")
        loss, long_loss, uas = scores["loss"], scores["long_loss"], scores["uas"]
        has_learned = max(loss, long_loss) < HIGHEST_LOSS and uas > LOWEST_SCORE
        return require(has_learned, f"loss {loss:.2f}, on long rows {long_loss:.2f}, UAS {uas:.2f}")

    def pretrain_dacbert(self) -> str:
        record = self._run("dacbert", RUNS["dacbert"])
        self._require_usable("dacbert")
        f1, loss = record.stages[0].validation["f1"], record.last_stage.validation["loss"]
        return require(f1 > LOWEST_SCORE and loss < HIGHEST_LOSS, f"chunker F1 {f1:.2f}, loss {loss:.2f}")

    def resume(self, name: str) -> str:
        alone, stops = self._finished(name), 0
        while stops <= len(alone.stages):
            try:
                resumed = self._run(f"{name}-resumed", RUNS[name], [StopEachStage()])
                break
            except Stopped as stop:
                if stop.signal != signal.SIGUSR1:  # the user's own
                    raise
                stops += 1
        require(stops == len(alone.stages), f"it stopped {stops} times in {len(alone.stages)} stages")
        if resumed.weights == alone.weights:
            return "it ends with the same weights"
        gap = abs(resumed.last_stage.validation["loss"] - alone.last_stage.validation["loss"])
        is_close = gap < LOSS_TOLERANCE and self.args.device.type != "cpu"
        return require(is_close, f"it ends with other weights, and a loss that differs by {gap:.3f}")

    def teach(self) -> str:
        """The BERT is untrained, and so takes a high rate."""
        self._finished("syntax")
        vocabulary = Encoder.open(str(self.folder / "syntax")).tokenizer.get_vocab()
        shape = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 128}
        BertForMaskedLM(BertConfig(vocab_size=len(vocabulary), **shape)).save_pretrained(bert := self.folder / "bert")
        BertTokenizer(vocab=vocabulary).save_pretrained(bert)
        record = self._run("taught", {"model_name_or_path": bert, "syntax_loss": 1, "learning_rate": 5e-3})
        self._require_usable("taught")
        uas = record.last_stage.validation["uas"]
        return require(uas > LOWEST_SCORE, f"UAS {uas:.2f}")

    def fine_tune(self) -> str:
        self._finished("syntax")
        write_task(train := self.folder / "train.csv", 400)
        write_task(dev := self.folder / "dev.csv", 100)
        flags = {"seed": [1, 2], "learning_rate": 1e-3, "num_train_epochs": 3, **self._places("scores")}
        dacbert.finetune(self.folder / "syntax", train_file=train, validation_file=dev, quiet=True, **flags)
        found = dacbert.predict(self.folder / "scores", dev, use_cpu=self.args.use_cpu, quiet=True).labels
        with dev.open(encoding="utf-8") as file:
            right = [row["label"] == label for row, label in zip(csv.DictReader(file), found, strict=True)]
        return require(sum(right) > LOWEST_SCORE * len(right), f"accuracy {sum(right) / len(right):.2f}")

    def measure_speed(self) -> str:
        flags = (ON_A_GPU if self.args.device.type == "cuda" else ON_A_CPU) | BARE | self._places("timed")
        flags["torch_compile"], rows = self.args.torch_compile, self.folder / "rows"
        counts, vocab_size = (
            RowCounts(train=TIMED_ROWS, validation=TIMED_ROWS),
            pretraining_settings(flags).data.vocab_size,
        )
        data = made_up_data(vocab_size, ROW_LENGTH, counts, held=TIMED_ROWS, tree_rows=counts)
        assert data.parsed and data.trees
        data.parsed.save_to_disk(rows)
        data.trees.save_to_disk(rows / TREES_FOLDER)
        data.tokenizer.save_pretrained(rows)
        data.record.write(rows / PREPARED_RECORD)

        pretrain(pretraining_settings(flags | {"prepared_dir": rows}))
        record = self._finished("timed")
        _, *logs = (entry for entry in record.last_stage.history if "tokens_per_second" in entry)  # the first warms up
        rate, share = (median(entry[name] for entry in logs) for name in ("tokens_per_second", "share_of_peak"))
        shape = f"the shape of {record.recipe}, with {record.last_stage.micro_batch} rows at once"
        return f"{rate:,.0f} tokens/s, {share:.2f} of peak, at {shape}"

    def _places(self, name: str) -> dict[str, Any]:
        return {"output_dir": self.folder / name, "cache_dir": self.folder / "cache", "use_cpu": self.args.use_cpu}

    def _run(self, name: str, flags: dict[str, Any], callbacks: Sequence[TrainerCallback] = ()) -> RunRecord:
        if not (text := self.folder / "text").exists():
            write_corpus(text)
        pretrain(pretraining_settings(TOY_RUN | flags | self._places(name) | {"train_file": text}), callbacks)
        return self._finished(name)

    def _require_usable(self, name: str) -> None:
        encoder = Encoder.open(str(self.folder / name))
        states = encoder.load()(**encoder.tokenizer("The dog saw a cat.", return_tensors="pt")).last_hidden_state
        require(states.isfinite().all(), "the saved model gives numbers that are not finite")

    def _finished(self, name: str) -> RunRecord:
        record = RunRecord.read_if_there(self.folder / name / RUN_RECORD)
        if not (record and record.finished):
            raise RuntimeError("it needs the pretraining above, which did not finish")
        return record

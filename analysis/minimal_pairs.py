"""`dacbert blimp`: how often a minimal pair's acceptable sentence has the higher pseudo-log-likelihood.

That is each token's log-probability when it is masked, summed. The pairs are BLiMP's (Warstadt et al. 2020).
"""

import logging
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import datasets
import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm
from transformers import AutoModelForMaskedLM
from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.finding import short_labels, unusable
from base_dacbert.devices import own_device, refuse_launcher
from base_dacbert.encoder import Encoder, unknown_token_warnings
from base_dacbert.errors import InputError, counted, reported_as
from base_dacbert.files.disk import each_once
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.settings import require_at_least
from modeling_dacbert.chunk_rules_dacbert import align_chunks
from preprocessing.tables import TABLES, HubDataset, Row, TableFlags, lacks_columns, read_table, write_spreadsheet
from preprocessing.text import ENCODING_HELP, content_suffix

logger = logging.getLogger(__name__)

HUB_BLIMP, OVERALL = "nyu-mll/blimp", "overall"
COLUMNS = ("sentence_good", "sentence_bad", "linguistics_term", "UID")
TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 65_536}
SENTENCES_AT_ONCE, MAX_TOKENS = 256, 512
HIDDEN_WORD = "MASK"  # what the parser reads in a masked word's place
_PHENOMENA = {"s-selection": "argument_structure"}  # as its paper counts them

# Salazar et al. 2020; Kauf and Ivanova 2023, who also mask the word's rest.
Scoring = Literal["original", "within_word_l2r"]


class Pair(NamedTuple):
    good: str
    bad: str
    phenomenon: str
    paradigm: str


@dataclass
class BlimpArguments:
    model_name_or_path: list[str] = HfArg(help="Masked language models: folders or Hub names.")
    data_dir: str | None = HfArg(default=None, help="BLiMP's JSON Lines files. Without it, BLiMP comes from the Hub.")
    encoding: str | None = HfArg(default=None, help=ENCODING_HELP)
    dataset_name: str = HfArg(default=HUB_BLIMP, help="BLiMP's name on the Hub.")
    max_pairs: int | None = HfArg(default=None, help="Only the first so many of each paradigm's 1,000.")
    scoring: Scoring = HfArg(default="original", help="within_word_l2r also masks the rest of a word.")
    output_dir: str | None = HfArg(default=None, help="Also write the table, and each pair's scores.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")
    trust_remote_code: bool = HfArg(default=False, help="Run the code that comes with a model.")
    bf16: bool = HfArg(default=False, help="Quicker where there is support, but close pairs may flip.")
    use_cpu: bool = HfArg(default=False, help="Even where there is a GPU.")

    def __post_init__(self) -> None:
        require_at_least(self, max_pairs=1)
        if self.data_dir and self.dataset_name != HUB_BLIMP:
            raise InputError("give --data_dir or --dataset_name, not both")

    def load_pairs(self) -> list[Pair]:
        """The first `max_pairs` of each paradigm."""
        by_paradigm: dict[str, list[Pair]] = {}
        rows = _from_files(Path(self.data_dir), self.encoding) if self.data_dir else _from_hub(self.dataset_name)
        for row in rows:
            cells = row.values(COLUMNS)
            for name, cell in zip(COLUMNS, cells, strict=True):
                if not (isinstance(cell, str) and cell.strip()):
                    raise InputError(f"{row.where}: {name} holds no text")
            good, bad, phenomenon, paradigm = (" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells)
            pair = Pair(good, bad, _PHENOMENA.get(phenomenon, phenomenon), paradigm)
            by_paradigm.setdefault(paradigm, []).append(pair)
        if not by_paradigm:
            raise InputError(f"{self.data_dir or self.dataset_name} holds no minimal pairs")
        return [pair for pairs in by_paradigm.values() for pair in islice(pairs, self.max_pairs)]


def run_blimp(args: BlimpArguments) -> pd.DataFrame:
    """The accuracies, with a column for each model, and a row for each phenomenon and for `OVERALL`."""
    refuse_launcher()
    folder = None if args.output_dir is None else OutputFolder(args.output_dir, "blimp", args.overwrite_output_dir)
    if folder:
        folder.check([args.data_dir] if args.data_dir else [])
    labels = short_labels(args.model_name_or_path)
    encoders = {label: Encoder.open(source, args.trust_remote_code, any_stage=True) for source, label in labels.items()}
    models = {label: encoder.fingerprint for label, encoder in encoders.items()}
    pairs = args.load_pairs()
    scored, warnings = {}, []
    for label, encoder in encoders.items():
        scorer = Scorer(encoder, args.scoring, own_device(args.use_cpu), args.bf16)
        warnings += unknown_token_warnings(scorer.tokenizer, label, "the pairs", pairs, lambda p: f"{p.good} {p.bad}")
        scored[label] = _score_pairs(scorer, pairs)
        del scorer  # one model in memory at a time
    table = pd.DataFrame({label: _accuracies(rows) for label, rows in scored.items()})
    subset = f", the first {args.max_pairs:,} of each paradigm" if args.max_pairs else ""
    logger.info(f"Accuracy on {counted(len(pairs), 'pair')}{subset}, with the scoring {args.scoring}. Chance is 50.")
    logger.info((100 * table).to_string(float_format="{:.1f}".format))
    for warning in warnings:
        logger.warning(warning)
    if folder:
        notes = {"models": models, "scoring": args.scoring, "max_pairs": args.max_pairs, "pairs": len(pairs)}
        with folder.writing(**notes, bf16=args.bf16, warnings=warnings) as scratch:
            write_spreadsheet(table.T.rename_axis("model").reset_index(), scratch / "accuracy.csv")
            write_spreadsheet(pd.concat(scored, names=["model"]).reset_index("model"), scratch / "pairs.csv")
    return table


def _score_pairs(scorer: "Scorer", pairs: list[Pair]) -> pd.DataFrame:
    """A row for each pair. A tie, as between sentences that differ only in case, counts as half right."""
    table = pd.DataFrame(pairs)
    good, bad = scorer.score([*table["good"], *table["bad"]]).reshape(2, -1)
    if not np.isfinite(good - bad).all():
        raise InputError("the model gives probabilities that are not finite")
    return table.assign(good_score=good, bad_score=bad, correct=(1 + np.sign(good - bad)) / 2)


def _accuracies(scored: pd.DataFrame) -> pd.Series:
    """By phenomenon and overall, each as the mean over its paradigms."""
    by_paradigm = scored.groupby(["phenomenon", "paradigm"])["correct"].mean()
    return pd.concat([by_paradigm.groupby("phenomenon").mean(), pd.Series({OVERALL: by_paradigm.mean()})])


def _from_files(place: Path, encoding: str | None) -> Iterator[Row]:
    if not place.exists():
        raise InputError(f"--data_dir {place}: no such file or folder")
    files, flags = [place], TableFlags(encoding)
    if place.is_dir():
        files = [path for path in sorted(place.glob("[!.]*")) if content_suffix(path) in TABLES]
        files = each_once(filter(Path.is_file, files), logger)
        others = [path for path in files if lacks_columns(path, COLUMNS[:1], flags)]
        if others and others != files:
            logger.warning(f"Skipping what has no {COLUMNS[0]} in {place}: {', '.join(path.name for path in others)}")
            files = [path for path in files if path not in others]
    for path in files:
        yield from read_table(path, COLUMNS, flags, without_filler=True)


def _from_hub(name: str) -> Iterator[Row]:
    with reported_as(f"cannot open the data set {name}", Exception, hint=". See --data_dir"):  # it raises many kinds
        paradigms = datasets.get_dataset_config_names(name)
    for paradigm in paradigms:
        yield from HubDataset.find(f"{name}:{paradigm}").read("train", COLUMNS)


class Scorer:
    """No chunk that the model reads comes from a masked word."""

    def __init__(self, encoder: Encoder, scoring: Scoring, device: torch.device, bf16: bool = False) -> None:
        if encoder.stage < 2 or not encoder.architecture.endswith(("ForMaskedLM", "ForPreTraining")):
            raise unusable(encoder.name, "it has no masked-token head")
        self.model, self.scoring, self.bf16 = encoder.load(AutoModelForMaskedLM).to(device), scoring, bf16
        self.parser = None if encoder.has_chunker else encoder.load_parser()
        self.tokenizer = encoder.open_tokenizer()
        self.tokenizer.parser = None  # ours would parse the unmasked text
        limits = (encoder.position_limit, self.tokenizer.model_max_length) if encoder.position_limit else ()
        self.limit = min([MAX_TOKENS, *limits])

    def score(self, sentences: Sequence[str]) -> np.ndarray:
        distinct = list(dict.fromkeys(sentences))
        encodings = self.tokenizer(distinct, verbose=False, split_special_tokens=True).encodings
        scores: dict[str, float] = {}
        by_length = sorted(zip(distinct, encodings, strict=True), key=lambda pair: -len(pair[1]))
        if len(by_length[0][1]) > self.limit:
            raise InputError(f"the sentence {by_length[0][0][:40]!r}... has more than {self.limit} tokens")
        is_hidden = None if logger.isEnabledFor(logging.INFO) else True  # None: shown only on a terminal
        with tqdm(total=len(distinct), unit=" sentences", leave=False, disable=is_hidden) as bar:
            for _, group in groupby(by_length, lambda pair: len(pair[1])):  # so that nothing is padded
                members = list(group)
                for start in range(0, len(members), SENTENCES_AT_ONCE):
                    part = dict(members[start : start + SENTENCES_AT_ONCE])
                    scores |= zip(part, self._score_alike(part), strict=True)
                    bar.update(len(part))
        return np.array([scores[sentence] for sentence in sentences])

    def _score_alike(self, encodings: dict[str, Any]) -> np.ndarray:
        copies = [(n, *copy) for n, encoding in enumerate(encodings.values()) for copy in self._masked_copies(encoding)]
        if not copies:
            raise InputError(f"the tokenizer keeps nothing of the sentence {next(iter(encodings))!r}")
        owners, places, targets, ids = map(np.array, zip(*copies, strict=True))
        inputs = {"input_ids": ids}
        if self.parser:
            inputs["chunk_lengths"] = self._parse_masked(list(encodings.items()), owners, places)
        size = max(1, TOKENS_PER_BATCH.get(self.model.device.type, TOKENS_PER_BATCH["cpu"]) // ids.shape[1])
        values = []
        for rows in (slice(start, start + size) for start in range(0, len(ids), size)):
            values.append(self._log_probabilities({k: v[rows] for k, v in inputs.items()}, places[rows], targets[rows]))
        return np.bincount(owners, np.concatenate(values))

    def _masked_copies(self, encoding: Any) -> Iterator[tuple[int, int, np.ndarray]]:
        ids, words = np.array(encoding.ids), encoding.word_ids
        for place in (place for place, word in enumerate(words) if word is not None):
            end = encoding.word_to_tokens(words[place])[1] if self.scoring == "within_word_l2r" else place + 1
            masked = ids.copy()
            masked[place:end] = self.tokenizer.mask_token_id
            yield place, ids[place], masked

    def _parse_masked(self, sentences: list[tuple[str, Any]], owners: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Each copy's chunks, from a parse of its sentence with the whole masked word hidden."""
        assert self.parser is not None
        keys = [(owner, sentences[owner][1].word_ids[place]) for owner, place in zip(owners, places, strict=True)]
        texts, offsets = {}, {}
        for owner, word in dict.fromkeys(keys):
            text, encoding = sentences[owner]
            start, end = encoding.word_to_chars(word)
            texts[owner, word] = text[:start] + HIDDEN_WORD + text[end:]
            edges = np.array(encoding.offsets)[1:-1]
            edges[edges[:, 0] >= end] += len(HIDDEN_WORD) - (end - start)
            first, stop = encoding.word_to_tokens(word)
            edges[first - 1 : stop - 1] = start, start + len(HIDDEN_WORD)
            offsets[owner, word] = edges
        spans = dict(zip(texts, self.parser.spans(list(texts.values())), strict=True))
        return np.pad([align_chunks(spans[key], offsets[key]) for key in keys], [(0, 0), (1, 1), (0, 0)])

    @torch.inference_mode()
    def _log_probabilities(self, inputs: dict[str, np.ndarray], places: np.ndarray, targets: np.ndarray) -> np.ndarray:
        rows, decoder = np.arange(len(places)), self.model.get_output_embeddings()
        # Decoding only the masked place saves most of a small model's time.
        with (
            decoder.register_forward_pre_hook(lambda _, states: states[0][rows, places, None]),
            torch.autocast(self.model.device.type, torch.bfloat16, self.bf16),
        ):
            logits = self.model(**{k: torch.from_numpy(v).to(self.model.device) for k, v in inputs.items()}).logits
        logits = logits[:, 0] if logits.shape[1] == 1 else logits[rows, places]  # a head may not call its decoder
        return logits.log_softmax(dim=-1, dtype=torch.float32)[rows, targets].cpu().numpy()

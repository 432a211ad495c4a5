"""Pseudo-log-likelihood: each token's log-probability when masked, summed. No chunk comes from a masked word."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

import numpy as np
import torch
from tqdm.auto import tqdm
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

from base_dacbert.checkpoints.loading import load_whole, loading_model
from base_dacbert.errors import InputError
from modeling_dacbert import DacbertConfig
from modeling_dacbert.chunk_rules_dacbert import align_chunks
from modeling_dacbert.parsing_dacbert import load_parser

logger = logging.getLogger(__name__)

# Salazar et al. 2020; Kauf and Ivanova 2023, who also mask the word's rest.
Scoring = Literal["original", "within_word_l2r"]
TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 65_536}
SENTENCES_AT_ONCE, MAX_TOKENS = 256, 512
HIDDEN_WORD = "MASK"  # what the parser reads in a masked word's place


class Scorer:
    def __init__(
        self, name: str, scoring: Scoring, device: torch.device, trust_remote_code: bool = False, bf16: bool = False
    ) -> None:
        options: dict[str, Any] = {"trust_remote_code": trust_remote_code}
        with loading_model(name):
            config = AutoConfig.from_pretrained(name, **options)
            if not any(kind.endswith(("ForMaskedLM", "ForPreTraining")) for kind in config.architectures or ()):
                raise ValueError("it has no masked-token head")
            self.tokenizer = AutoTokenizer.from_pretrained(name, **options)
            self.model = load_whole(AutoModelForMaskedLM, name, dtype=torch.float32, **options).to(device)
        self.scoring, self.bf16, self.parser = scoring, bf16, None
        self.limit = min(MAX_TOKENS, self.tokenizer.model_max_length)
        if isinstance(config, DacbertConfig):
            if self.tokenizer.parser and not config.chunker:
                self.parser = load_parser(self.tokenizer.parser)
            self.tokenizer.parser, self.limit = None, MAX_TOKENS  # it would parse the unmasked text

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

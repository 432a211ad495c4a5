"""What a word costs on this machine, from a short trial of each step on a sample. Nothing here writes."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from base_dacbert.files.storage import digest
from preprocessing.arguments import DataArguments
from preprocessing.corpus.parsed_text import ParsedDocument
from preprocessing.corpus.sampling import count_words, without_collection
from preprocessing.corpus.sources import PARAGRAPH_BREAK

from .packing import chunk_column, encode, id_column
from .parse_cache import ParseCache
from .vocabulary import MAX_SAMPLE_WORDS, as_dacbert_tokenizer, wordpiece_of

PARSING_TRIAL_CHARS = (3_000, 40_000)  # the least and the most; between them, one for every ten words to parse
WARM_UP_CHARS = 300
PIECES = 16  # of the sample, that the parser's trial takes the starts of


@dataclass(frozen=True)
class Rates:
    """All but the vocabulary's are for one word."""

    chars: float
    tokens: float
    text_bytes: float
    storing_seconds: float
    encoding_seconds: float  # with all the threads of `tokenizers`
    encoding_core_seconds: float
    packing_seconds: float
    chunk_packing_seconds: float
    vocab_size: int
    vocabulary_seconds: float


@without_collection()
def measure_rates(documents: Sequence[str], words: float, given: Any, args: DataArguments) -> Rates:
    """For a corpus of so many `words`, of which `documents` are a sample."""
    times = [time.perf_counter()]
    text = "".join(documents).encode()
    packed = pa.compress(text, "zstd")
    digest(documents)
    sample_words = count_words(documents)
    times.append(time.perf_counter())
    tokenizer = given or wordpiece_of(lambda: iter(documents), args)
    times.append(time.perf_counter())
    tokenizer = as_dacbert_tokenizer(tokenizer)
    times.append(time.perf_counter())
    before = time.process_time()
    encodings = encode(tokenizer, documents)
    encoding_on_cores = time.process_time() - before
    times.append(time.perf_counter())
    _, tokens = id_column(tokenizer, encodings, args.max_seq_length)
    times.append(time.perf_counter())
    chunk_column(zip(encodings, map(_stand_in_spans, documents), strict=True), args.max_seq_length)
    times.append(time.perf_counter())
    storing, training, _, encoding, packing, chunk_packing = np.diff(times).tolist()

    # Counting words takes as long as encoding them. Merging goes by the distinct words, which grow as the square root.
    growth = max(1, min(words, MAX_SAMPLE_WORDS) / sample_words)
    counting = min(training, encoding)
    return Rates(
        chars=sum(map(len, documents)) / sample_words,
        tokens=tokens / sample_words,
        text_bytes=packed.size / sample_words,
        storing_seconds=storing / sample_words,
        encoding_seconds=encoding / sample_words,
        encoding_core_seconds=max(encoding, encoding_on_cores) / sample_words,
        packing_seconds=packing / sample_words,
        chunk_packing_seconds=chunk_packing / sample_words,
        vocab_size=len(tokenizer) if given else min(args.vocab_size, round(len(tokenizer) * math.sqrt(growth))),
        vocabulary_seconds=counting * growth + (training - counting) * math.sqrt(growth),
    )


@without_collection()
def parsing_seconds(parses: ParseCache, documents: Sequence[str], words: float) -> float:
    """To parse so many words on one core. The first call is not timed, since it builds what later ones reuse."""
    text = PARAGRAPH_BREAK.join(one for one in documents if not isinstance(one, ParsedDocument))
    text = text or PARAGRAPH_BREAK.join(documents)
    step = math.ceil(len(text) / PIECES)
    chars = min(step, int(np.clip(words / 10, *PARSING_TRIAL_CHARS)) // PIECES)
    pieces = [text[start : start + chars] for start in range(0, len(text), step)]
    parses.parse([text[:WARM_UP_CHARS]])
    start = time.perf_counter()
    parses.parse(pieces)
    return (time.perf_counter() - start) * words / max(1, count_words(pieces))


def _stand_in_spans(document: str) -> np.ndarray:
    """About as many chunks as prose has."""
    starts = np.arange(0, len(document) - 20, 20)
    return np.stack([starts // 20 % 4, starts, starts + 15], axis=1)

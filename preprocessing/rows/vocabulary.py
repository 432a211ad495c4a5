"""The tokenizer of a prepared data set: a WordPiece vocabulary trained on the corpus, or one that is given."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.trainers import WordPieceTrainer
from transformers import AutoTokenizer, BertTokenizer, TokenizersBackend

from base_dacbert.checkpoints.finding import from_files, model_in
from base_dacbert.errors import InputError
from modeling_dacbert import DacbertTokenizer
from preprocessing.arguments import DataArguments
from preprocessing.corpus.shards import Corpus

logger = logging.getLogger(__name__)

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
MAX_SAMPLE_WORDS = 100_000_000  # spread evenly over the corpus
MAX_ALPHABET = 1000  # as in BERT
MAX_SHARE_BEYOND = 0.002  # of a text's characters, that may be left out of it
SHORT_CHARS, MOST_CHARS = 8, 1000  # of a text, for each token of the limit
TOKEN_ROLES = ("cls_token", "sep_token", "mask_token", "pad_token")


def needs_wide_alphabet(documents: list[str], args: DataArguments) -> bool:
    """Chinese has thousands of characters in daily use, and each one beyond the alphabet would be unknown."""
    counts = Counter(chain.from_iterable(documents))
    beyond = sum(count for _, count in counts.most_common()[MAX_ALPHABET : args.vocab_size // 4])
    return beyond > MAX_SHARE_BEYOND * counts.total()


def train_wordpiece(corpus: Corpus, args: DataArguments, is_wide: bool) -> BertTokenizer:
    """BERT's tokenizer, with a vocabulary from the training documents. The same text gives the same ids."""

    def sample() -> Iterator[str]:
        for shard in corpus.shards[:: math.ceil(corpus.words / MAX_SAMPLE_WORDS)]:
            yield from (document for document in shard.documents() if corpus.split_of(document) == "train")

    tokenizer = wordpiece_of(sample, args, is_wide)
    if len(tokenizer) < args.vocab_size:
        logger.info(f"The corpus has only {len(tokenizer):,} word pieces, so that is the vocabulary's size.")
    return tokenizer


def wordpiece_of(sample: Callable[[], Iterator[str]], args: DataArguments, is_wide: bool = False) -> BertTokenizer:
    vocab_size = args.vocab_size
    rules = {"do_lower_case": not args.cased, "strip_accents": False if args.keeps_accents else None}
    backend = Tokenizer.from_str(BertTokenizer(**rules).backend_tokenizer.to_str())
    written = Counter(chain.from_iterable(sample()))
    characters: Counter[str] = Counter()
    for character, count in sorted(written.items()):
        for normalised in "".join(backend.normalizer.normalize_str(character).split()):
            characters[normalised] += count
    room = vocab_size // 4 if is_wide else min(MAX_ALPHABET, vocab_size // 4)
    alphabet = sorted(character for character, _ in characters.most_common(room))

    # The trainer numbers "##" pieces in hash order and breaks ties by id, so each run would differ. Listing them
    # up front fixes their ids; they are ordinary pieces in the result.
    inner = [f"##{c}" for c in alphabet if len(backend.pre_tokenizer.pre_tokenize_str(f"a{c}")) == 1]
    trainer = WordPieceTrainer(
        vocab_size=vocab_size,
        special_tokens=SPECIAL_TOKENS + inner,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    backend.train_from_iterator(sample(), trainer)
    return BertTokenizer(vocab=backend.get_vocab(with_added_tokens=False), **rules)


def load_tokenizer(name: str) -> Any:
    """A user's tokenizer, if rows can be packed and masked with it."""
    tokenizer = from_files(model_in(name), AutoTokenizer.from_pretrained, trust_remote_code=False)
    if not tokenizer.is_fast:
        raise InputError(f"the tokenizer {name} gives no character offsets. Use one that has a tokenizer.json")
    if missing := [role for role in TOKEN_ROLES if getattr(tokenizer, role) is None]:
        raise InputError(f"the tokenizer {name} has no {', '.join(missing)}. Use a masked language model's")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"cannot load a tokenizer from {name}: it holds no vocabulary")
    return tokenizer


def as_dacbert_tokenizer(tokenizer: Any, **settings: Any) -> DacbertTokenizer:
    """The same ids as `tokenizer`, with DACBERT's settings in place of any it had."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    special = {role: getattr(tokenizer, role) for role in (*TOKEN_ROLES, "unk_token")}
    add_prefix_space = getattr(tokenizer, "add_prefix_space", False)
    return DacbertTokenizer(tokenizer_object=backend, add_prefix_space=add_prefix_space, **special, **settings)


def save_without_code(tokenizer: DacbertTokenizer, folder: Path) -> None:
    """For prepared data, which only this package reads. A checkpoint's tokenizer takes the model's code along."""
    tokenizer.init_kwargs.pop("auto_map", None)
    TokenizersBackend.save_pretrained(tokenizer, folder)


def tokenization_rules(tokenizer: Any) -> str:
    """All that decides which ids a text gets, for comparing two tokenizers."""
    return as_dacbert_tokenizer(tokenizer).backend_tokenizer.to_str()


def without_excess(tokenizer: Any, texts: tuple[str, ...], max_length: int) -> tuple[str, ...]:
    """Each text up to twice the tokens that a row has room for, so that it still counts as too long.

    A fast tokenizer keeps all that it truncates, and for a pair, each piece of one text with each of the other.
    """
    if not tokenizer.is_fast or tokenizer.truncation_side != "right":
        return texts
    return tuple(
        _start(tokenizer.backend_tokenizer, text[: MOST_CHARS * max_length], 2 * max_length)
        if len(text) > SHORT_CHARS * max_length
        else text
        for text in texts
    )


def _start(backend: Any, text: str, tokens: int) -> str:
    backend.no_truncation()  # transformers sets it anew at each call
    encoded = backend.encode(text, add_special_tokens=False)
    return text[: encoded.offsets[tokens][1]] if sum(encoded.attention_mask) > tokens else text

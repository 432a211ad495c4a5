"""Give each row of an input a vector."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from transformers import AutoModel

from base_dacbert.checkpoints.finding import finetuning_of, model_in
from base_dacbert.errors import InputError

from .arguments import EmbedArguments
from .examples import Example, Needs
from .outputs import output_path, write_vectors
from .pooling import Pooling, read_pooling
from .runner import Advance, Runner, open_config
from .sources import open_source
from .streaming import stream

logger = logging.getLogger(__name__)


class Embedding:
    """Creating it checks the flags, the whole input and the model. `rows` stand in for `--input_file`."""

    def __init__(self, args: EmbedArguments, rows: Sequence[dict[str, Any]] | None = None) -> None:
        self.path = output_path(args, [".npy"])
        name = model_in(args.model_name_or_path)
        if open_config(name, args).is_encoder_decoder:
            raise InputError(f"{name} is an encoder-decoder, and not an encoder on its own")
        record = finetuning_of(name)
        needs = Needs(trained_on=record.text_column_names if record and not record.is_pair else ())
        self.source = open_source(args, needs, rows, skip_broken=None)
        self.pooling = _with_flags(read_pooling(name), args)
        self.runner = Runner(name, AutoModel, args, self.pooling.max_length)
        self.pooling.layers.to(self.runner.device)

    def vectors(self) -> Iterator[np.ndarray]:
        """Those of one group of rows at a time."""
        return stream(self.source, self.runner, self._embed)

    def write(self) -> None:
        assert self.path
        write_vectors(self.path, self.source.size, self.vectors())
        logger.info(f"The vectors of {self.source.size:,} row(s) are in {self.path} ({self.pooling}).")

    def _embed(self, group: list[Example], advance: Advance) -> np.ndarray:
        texts = [self.pooling.prompt + example.tidied[0] for example in group]
        rows = self.runner.tokenize([(text.lower() if self.pooling.is_lower_case else text,) for text in texts])
        return np.stack(self.runner.run(rows, self.pooling, advance))


def run_embed(args: EmbedArguments) -> None:
    args.require_files()
    Embedding(args).write()


def _with_flags(pooling: Pooling, args: EmbedArguments) -> Pooling:
    if args.pooling:
        if len(pooling.modes) > 1 and len(pooling.layers):
            raise InputError(f"--pooling does not fit this model, whose dense layer takes {pooling}")
        pooling.modes = [args.pooling]
    if args.normalize is not None:
        pooling.normalizes = pooling.is_cut_first = args.normalize
    if args.prompt is not None:
        pooling.prompt = args.prompt
    if pooling.prompt and not pooling.pools_prompt:
        raise InputError("this model leaves its prompt out of the pooling, which needs sentence-transformers itself")
    return pooling

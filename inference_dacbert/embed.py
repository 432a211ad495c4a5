"""Give each row of an input a vector."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib import format as npy
from transformers import AutoModel
from transformers.hf_argparser import HfArg

from base_dacbert.devices import refuse_launcher
from base_dacbert.encoder import Encoder
from base_dacbert.errors import counted
from tasks_dacbert.task import Kind, RowMaker, tidy_text

from .inputs import InferenceArguments, Needs, Source
from .runner import Runner, count_cut, cut_notice

logger = logging.getLogger(__name__)


@dataclass
class EmbedArguments(InferenceArguments):
    output_file: str | None = HfArg(default=None, help="A .npy file, which gets a vector for each row of the input.")
    pooling: Literal["mean", "cls", "max"] | None = HfArg(
        default=None, help="By default that of a sentence-transformers model, and mean for any other."
    )
    normalize: bool | None = HfArg(
        default=None, help="Scale each vector to length 1. By default only if a sentence-transformers model does."
    )
    prompt: str | None = HfArg(default=None, help="Put before each text, as some models expect 'query: '.")

    @classmethod
    def refused_flags(cls) -> dict[str, str]:
        return {"skip_broken": "a vector is known only by its place, so no row can be left out"}


def run_embed(args: EmbedArguments) -> None:
    refuse_launcher()
    args.require_files()
    embedder = Embedder(args)
    embedder.write(Source(args, embedder.needs))


class Embedder:
    """Creating it checks the flags and the model."""

    def __init__(self, args: EmbedArguments) -> None:
        self.output, self.truncated = args.output([".npy"]), 0
        encoder = Encoder.open(args.model_name_or_path, args.trust_remote_code, parser=args.parser)
        encoder.refuse_encoder_decoder()
        record = encoder.finetuning
        self.needs = Needs(trained_on=record.text_column_names if record and not record.is_pair else ())
        self.maker = RowMaker(encoder.tokenizer, encoder.length(args.max_seq_length))
        encoder.tokenizer.padding_side = "right"  # where tokens keep their positions
        self.pooling = encoder.pooling(args.pooling, args.normalize, args.prompt).eval()
        self.runner = Runner.open(encoder, AutoModel, encoder.tokenizer, args, ["last_hidden_state"])
        self.pooling.to(self.runner.model.device)

    def vectors(self, source: Source) -> Iterator[np.ndarray]:
        """Those of one group of rows at a time."""
        for group, advance in self.runner.groups(source):
            rows = self.maker.rows([(self.pooling.text(tidy_text(example.texts[0])),) for example in group])
            self.truncated += count_cut(rows)
            yield np.stack(self.runner.run(rows, self.pooling, advance))
        if self.truncated:
            logger.warning(cut_notice(self.truncated, source.size, Kind.WHEN_CUT, self.maker.max_length))

    def write(self, source: Source) -> None:
        """As `numpy.save` would, without holding them all."""
        assert self.output
        with self.output.writing() as scratch, scratch.open("wb") as file:
            for vectors in self.vectors(source):
                if not file.tell():
                    shape = {"shape": (source.size, vectors.shape[1])}
                    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(vectors) | shape)
                file.write(vectors.tobytes())
        logger.info(f"The vectors of {counted(source.size, 'row')} are in {self.output.path} ({self.pooling}).")

"""The rows that a run trains on: in its checkpoint's vocabulary, if it has one, and with chunks if it reads them."""

import dataclasses

from preprocessing.arguments import DataArguments
from preprocessing.errors import InputError
from preprocessing.prepare import prepare
from preprocessing.prepared import PreparedData
from preprocessing.vocabulary import as_dacbert_tokenizer, load_tokenizer, tokenization_rules


def load_data(args: DataArguments, prepared_dir: str | None, checkpoint: str | None, with_chunks: bool) -> PreparedData:
    if not prepared_dir:
        return prepare(_in_terms_of(checkpoint, args) if checkpoint else args, with_chunks)

    if given := args.given():
        raise InputError(f"--{given[0]} has no effect with --prepared_dir, whose rows are already made")
    data = PreparedData.find(prepared_dir)
    if checkpoint and tokenization_rules(load_tokenizer(checkpoint)) != tokenization_rules(data.tokenizer):
        raise InputError(f"{prepared_dir} has another vocabulary than {checkpoint}. Prepare with --tokenizer_name")
    if with_chunks and not data.has_chunks:
        raise InputError(f"{prepared_dir} was prepared for Crammed BERT and has no chunks")
    return _without_chunks(data) if data.has_chunks and not with_chunks else data


def _in_terms_of(checkpoint: str, args: DataArguments) -> DataArguments:
    """With the checkpoint's tokenizer and, unless another is asked for, its parser."""
    given = args.given()
    if args.tokenizer_name not in (None, checkpoint) or "vocab_size" in given:
        flag = "vocab_size" if "vocab_size" in given else "tokenizer_name"
        raise InputError(f"--{flag} has no effect with --model_name_or_path, which brings its own vocabulary")
    own_parser = None if "parser" in given else getattr(load_tokenizer(checkpoint), "parser", None)
    return dataclasses.replace(args, tokenizer_name=checkpoint, parser=own_parser or args.parser)


def _without_chunks(data: PreparedData) -> PreparedData:
    return dataclasses.replace(
        data,
        tokenizer=as_dacbert_tokenizer(data.tokenizer, parser=None, model_max_length=data.record["row_length"]),
        train=data.train.remove_columns("chunk_lengths"),
        validation=data.validation.remove_columns("chunk_lengths"),
    )

"""Copy a checkpoint with a learned chunker in its parser's place."""

from pathlib import Path

from transformers import AutoConfig

import modeling_dacbert
from base_dacbert.checkpoints.contents import weights_digest
from base_dacbert.checkpoints.loading import load_whole, loading_model
from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_writable
from base_dacbert.files.saved_files import checksums_below, write_list
from base_dacbert.files.storage import atomically
from model_cards.cards import write_model_card
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.remote_code_dacbert import public_name

from .chunk_source import load_chunker, warn_if_poor


def add_chunker(checkpoint: str, chunker_name: str, output_dir: Path) -> None:
    if output_dir.exists() and (output_dir.is_file() or any(output_dir.iterdir())):
        raise InputError(f"--output_dir {output_dir} is not empty. Choose a new folder")
    check_writable(output_dir.resolve().parent)  # the folder is filled under another name
    with loading_model(checkpoint):
        config = AutoConfig.from_pretrained(checkpoint, trust_remote_code=False)
        architecture = (config.architectures or [""])[0]
        if architecture not in modeling_dacbert.__all__ or not config.reads_chunks:
            raise ValueError("it is not a DACBERT that reads chunks")
        model = load_whole(getattr(modeling_dacbert, architecture), checkpoint)
        tokenizer = DacbertTokenizer.from_pretrained(checkpoint, parser=None, trained_with_parser=None)
    donor = load_chunker(chunker_name, for_checkpoint=checkpoint)
    model.base_model.chunker, model.config.chunker = (
        donor.chunker.to(model.dtype),
        {**(donor.config.chunker or {}), "is_added": True},
    )
    warn_if_poor(donor.config)
    model.config.started_from = public_name(checkpoint)
    with atomically(output_dir.resolve()) as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
        write_list(scratch, checksums_below(scratch))
    write_model_card(output_dir, weights_digest(output_dir))

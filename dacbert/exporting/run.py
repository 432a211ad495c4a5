"""What `dacbert export` does: write the graph, check it against the model, and only then keep it."""

import logging
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel
from transformers.hf_argparser import HfArg

from analysis.processes import refuse_launcher
from base_dacbert.checkpoints.finding import model_in
from base_dacbert.checkpoints.loading import load_noting_new, loading_model
from base_dacbert.checkpoints.names import model_fingerprint
from base_dacbert.encoder import Encoder as Opened
from base_dacbert.errors import InputError, first_line
from base_dacbert.files.output_folder import OutputFolder
from modeling_dacbert import DacbertConfig
from modeling_dacbert.remote_code_dacbert import public_name

from .companions import save_companions, token_limit, usual_limit
from .examples import checked_batches, recorded_batch
from .graph import open_graph, write_graph, write_int8
from .heads import ENCODER, Head, head_of

logger = logging.getLogger(__name__)

GRAPH_NAME = "model.onnx"
TOLERANCE = 1e-4  # times the largest output, where that is above 1
INT8_WARNING = 0.2


@dataclass
class ExportArguments:
    model_name_or_path: str = HfArg(metadata={"required": True}, help="The checkpoint: a folder or a Hub name.")
    output_dir: str = HfArg(metadata={"required": True}, help="Gets model.onnx, the tokenizer and the config.")
    encoder_only: bool = HfArg(default=False, help="Leave out the checkpoint's head, and give last_hidden_state.")
    int8: bool = HfArg(default=False, help="Quantise the weights: a smaller file, whose outputs differ a little.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")


@dataclass(frozen=True)
class ExportResult:
    """An exported model.

    Args:
        path: The ONNX file. The tokenizer and the config are beside it.
        inputs: The graph's inputs, all int64, with their axes.
        outputs: The graph's outputs, with their axes.
        difference: The largest difference between ONNX Runtime and the model on the check's texts, before quantising.
        int8_error: The quantised graph's error on those texts, relative to the norm of the outputs.
    """

    path: Path
    head: str
    inputs: dict[str, list[str | int]]
    outputs: dict[str, list[str | int]]
    difference: float
    int8_error: float | None

    def __repr__(self) -> str:
        lines = [f"Exported to {self.path} ({self.head})."]
        for title, values in (("Inputs", self.inputs), ("Outputs", self.outputs)):
            shapes = (f"{name} ({', '.join(map(str, axes))})" for name, axes in values.items())
            lines.append(f"{title}: {', '.join(shapes)}")
        lines.append(
            f"On texts of other lengths, ONNX Runtime differs from the model by at most {self.difference:.1e}."
        )
        if self.int8_error is not None:
            lines.append(f"After quantising to int8, its outputs differ by {self.int8_error:.1%} of their norm.")
        return "\n".join(lines)


def run_export(args: ExportArguments) -> ExportResult:
    refuse_launcher()
    source = model_in(args.model_name_or_path)
    folder = OutputFolder(args.output_dir, "export", args.overwrite_output_dir)
    if (folder.path / "model.safetensors").exists() or folder.path.resolve() == Path(args.model_name_or_path).resolve():
        raise InputError(
            f"--output_dir {folder.path} holds a checkpoint. Choose a new folder, such as {folder.path}/onnx"
        )
    folder.check()
    fingerprint = model_fingerprint(source)
    model, tokenizer, head = _load(source, args.encoder_only)
    logger.info(f"Exporting {source} ({head.name}). This takes a minute or so.")

    with tempfile.TemporaryDirectory() as unchecked:
        graph = Path(unchecked, GRAPH_NAME)
        try:
            of_chunker = write_graph(model, head, recorded_batch(tokenizer, head, token_limit(model, tokenizer)), graph)
        except torch.onnx.OnnxExporterError as error:
            raise InputError(f"PyTorch cannot export {source}: {first_line(error.__cause__ or error)}") from error
        difference = _checked_difference(*_outputs(graph, model, tokenizer, head))
        notes = {"model": public_name(source), "fingerprint": fingerprint, "head": head.name, "int8": args.int8}
        int8_error = None
        with folder.writing(**notes, difference=difference) as scratch:
            if args.int8:
                write_int8(graph, scratch / GRAPH_NAME, spared=of_chunker)
                expected, found = _outputs(scratch / GRAPH_NAME, model, tokenizer, head)
                int8_error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
            else:
                for path in Path(unchecked).iterdir():  # a graph of over 2 GB has its weights beside it
                    shutil.copyfile(path, scratch / path.name)
            save_companions(model, tokenizer, usual_limit(source, model, tokenizer), scratch)

    session = open_graph(folder.path / GRAPH_NAME)
    inputs, outputs = ({v.name: v.shape for v in values} for values in (session.get_inputs(), session.get_outputs()))
    result = ExportResult(folder.path / GRAPH_NAME, head.name, inputs, outputs, difference, int8_error)
    logger.info(repr(result))
    _advise(result, source)
    return result


def _load(source: str, encoder_only: bool) -> tuple[PreTrainedModel, Any, Head]:
    with loading_model(source):
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        if not isinstance(config, DacbertConfig):
            Opened.open(source).require_masked_lm()
        elif config.stage < 2:
            raise ValueError(f"it is the result of stage {config.stage}, and has no encoder yet")
        elif config.chunk_control:
            raise ValueError(
                f"it is an experiment's control (--chunk_control {config.chunk_control}), and does not export"
            )
        head = ENCODER if encoder_only else head_of(config)
        model, missing = load_noting_new(head.loader, source, dtype=torch.float32)
        if head is not ENCODER and missing:
            raise ValueError(f"its head lacks {min(missing)}. Give --encoder_only to export it without the head")
        return model.eval(), AutoTokenizer.from_pretrained(source, trust_remote_code=False), head


def _outputs(graph: Path, model: PreTrainedModel, tokenizer: Any, head: Head) -> tuple[np.ndarray, np.ndarray]:
    """The model's and the graph's, on all the check's batches."""
    session, expected, found = open_graph(graph), [], []
    for inputs in checked_batches(tokenizer, head, token_limit(model, tokenizer)):
        with torch.no_grad():
            outputs = model(**inputs, return_dict=True)
        expected += [outputs[name].numpy().ravel() for name in head.outputs]
        found += [values.ravel() for values in session.run(None, {name: rows.numpy() for name, rows in inputs.items()})]
    return np.concatenate(expected), np.concatenate(found)


def _checked_difference(expected: np.ndarray, found: np.ndarray) -> float:
    if not np.isfinite(expected).all():
        raise InputError("the model gives outputs that are not finite, so nothing was written")
    difference = float(np.abs(found - expected).max())
    if not difference <= TOLERANCE * max(1, np.abs(expected).max()):
        raise InputError(f"the exported graph differs from the model by {difference:.1e}, so nothing was written")
    return difference


def _advise(result: ExportResult, source: str) -> None:
    if "chunk_lengths" in result.inputs:
        logger.warning(
            "This graph takes chunk_lengths, which come from the checkpoint's tokenizer and need spaCy. To be rid of "
            f"both, run `dacbert add-chunker --model_name_or_path {shlex.quote(source)} --chunker_name_or_path CHUNKER "
            "--output_dir NEW`, and export NEW."
        )
    if "syntax_ids" in result.inputs:
        logger.warning("This graph takes syntax_ids, which come from the checkpoint's tokenizer and need spaCy.")
    if result.int8_error is not None and not result.int8_error <= INT8_WARNING:
        logger.warning("int8 changes this model's outputs a lot. Score it on your own data before you use it.")

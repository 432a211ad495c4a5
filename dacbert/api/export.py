"""`dacbert.export`."""

from dacbert.commands.export import parse
from dacbert.exporting.run import ExportResult, run_export

from .calls import python_call
from .keywords import Name, as_flags


def export(model_name_or_path: Name, output_dir: Name, *, quiet: bool = False, **flags: object) -> ExportResult:
    """Write `model.onnx`, the tokenizer and the config, after checking the graph against the model.

    Args:
        flags: Those of `dacbert export`, such as `int8=True` or `encoder_only=True`.
    """
    with python_call(quiet):
        return run_export(parse(as_flags(model_name_or_path=model_name_or_path, output_dir=output_dir, **flags)))

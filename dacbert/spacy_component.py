"""spaCy imports this module whenever it starts, through an entry point. So the parser is imported only when used."""

from pathlib import Path
from typing import Any

from spacy.language import Language

from dacbert import our_packages


@Language.factory("dacbert_parser", default_config={"use_cpu": True})  # forked workers cannot share a GPU
def make_parser(nlp: Language, name: str, model: str, use_cpu: bool) -> Any:
    with our_packages():
        from inference_dacbert.parser import Component, Parser

    parser = Parser(model, use_cpu=use_cpu)
    version, language = parser.predictor.encoder.fingerprint[:8], parser.kind.language or "xx"
    nlp.meta |= {"name": Path(model).name, "version": version, "parser_language": language}
    return Component(parser)

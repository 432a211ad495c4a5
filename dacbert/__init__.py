"""The `dacbert` command. The model and its tokenizer are in `modeling_dacbert`."""

__version__ = "0.1.0"
__all__ = ["__version__"]

"""What a release promised. Only `dacbert.cli.main` and the names in the two `__all__` lists may be imported here."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.samples", f"{__name__}.model_outputs")

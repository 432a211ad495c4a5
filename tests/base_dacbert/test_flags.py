import pytest

from base_dacbert.errors import InputError
from dacbert.commands.pretrain import flag_classes
from dacbert.flags import FlagParser


@pytest.mark.parametrize(
    "flag, value, message",
    [
        ("hidden_size", "100000", "at most 16,384"),
        ("num_hidden_layers", "1000", "at most 256"),
        ("preprocessing_num_workers", "99999", "at most 1,024"),
        ("max_words", "9" * 400, "more than 15 digits"),
    ],
)
def test_a_flag_past_its_limit_is_refused(flag, value, message):
    with pytest.raises(InputError, match=f"--{flag} .*{message}"):
        FlagParser("pretrain", "", flag_classes()).parse([f"--{flag}", value])

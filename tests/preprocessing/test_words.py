import pytest

from preprocessing.words import count_words, split_words


@pytest.mark.parametrize(
    "text, language, words",
    [
        ('He said:  "don\'t"\n', "en", ["He", "said", ":", '"', "do", "n't", '"']),
        ("用Python写, 很好。", "zh", ["用", "Python", "写", ",", "很", "好", "。"]),
        ("コーヒーを 2杯", "ja", ["コ", "ー", "ヒ", "ー", "を", "2", "杯"]),
        ("กินข้าว", "en", ["กิ", "น", "ข้", "า", "ว"]),
        ("So" + "?!" * 80 + " what?!", "en", ["So", "?!" * 80, "what", "?", "!"]),
    ],
)
def test_words_are_found_where_they_stand(text, language, words):
    assert [text[start:end] for start, end in split_words(text, language)] == words


def test_words_are_counted_by_spaces_unless_the_script_has_none():
    assert count_words("Tokyo (東京) is a big café") == 6
    assert count_words("我 明天 去") == 3
    assert count_words("我们明天一起去南京" * 100) == pytest.approx(500, rel=0.2)
    assert count_words("ฉันชอบกินข้าวผัดมาก" * 100) == pytest.approx(500, rel=0.2)

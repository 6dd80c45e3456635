import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node.identity.names import Agreement, are_strangers, compare_names, is_stand_in

PAIRS = {
    Agreement.SAME: [
        ("MUELLER^JUERGEN", "Müller^Jürgen"),
        ("MULLER^JUERGEN", "Mu\u0308ller^Jürgen"),
        ("WEISS^SOEREN", "Weiß^Søren"),
        ("AABERG^THORA", "Åberg^Þóra"),
        ("WALESA^LUKASZ", "Wałęsa^Łukasz"),
        ("YILMAZ^ISMAIL", "Yılmaz^İsmail"),
        ("DJORDJEVIC^NIKOLA", "Đorđević^Nikola"),
        ("NGUYEN^THI HA", "Nguyễn^Thị^Hà"),
        ("OBRIEN^ANNE MARIE", "O’Brien^Anne-Marie"),
        ("VANDERBERG^JAN", "van der Berg^Jan^^Dr."),
        ("IVANOV^IURII", "Иванов^Юрий"),
        ("Семенов^Петр", "СЕМЁНОВ^ПЁТР"),
        ("PAPADOPOULOS^NIKOS", "Παπαδόπουλος^Νίκος"),
        ("ZHANG^XIAO MING", "张^小明"),
        ("山田^太郎", "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        ("김^민수", "김민수"),
        ("DOE, JANE", "Doe^Jane^^^"),
        ("Jane Doe", "Doe^Jane"),
        ("Suharto", "SUHARTO^"),
    ],
    Agreement.NEARLY: [
        ("Doe^Jane", "Doe^Jane^Ève"),
        ("Doe^Jane^E.", "Doe^Jane^Ève"),
        ("Doe^John", "Doe^John^^^Jr"),
        ("Jane^Doe", "Doe^Jane"),
    ],
    Agreement.UNKNOWN: [
        ("", "Doe^Jane"),
        ("xxxx^xxxx", "Doe^Jane"),
        ("Anonymous", "Anonymous"),
        ("Doe", "Doe^Jane"),
        ("Doe^J.", "Doe^Jane"),
    ],
    Agreement.DIFFERENT: [
        ("Doe^Bella", "Doe^Anna"),
        ("Garcia Lopez^Jose Maria", "Garcia^Maria"),
        ("Garcia^Jose Maria", "Garcia^Maria Jose"),
        ("Garcia^Maria", "Garcia^Maria Jose"),
        ("Garcia^Maria^Jose", "Garcia^Maria^Luisa"),
        ("Doe^John^^^Jr", "Doe^John^^^Sr"),
        ("Doe^Paul^A", "Doe^Paula"),
        ("Doe^Michael", "Doe^Michal"),
        ("Doe^Twin A", "Doe^Twin B"),
        ("Doe^Baby 1", "Doe^Baby 2"),
        ("Müller^Jan", "Möller^Jan"),
        ("Gábor^Jan", "GÃ¡bor^Jan"),
        ("张^伟", "章^伟"),
        ("Zhang^Wei=张^伟", "Zhang^Wei=章^伟"),
        ("かとう^けん", "がとう^けん"),
        ("शर्मा^राम", "शर्मा^रमा"),
    ],
}


@pytest.mark.parametrize(
    ("one", "other", "agreement"),
    [(*pair, agreement) for agreement, pairs in PAIRS.items() for pair in pairs],
)
def test_spelling_makes_no_difference_and_all_else_does(one, other, agreement):
    assert compare_names(one, other) == compare_names(other, one) == agreement


def test_stand_ins_are_told_from_names():
    stand_ins = ["", "^^", "x", "XXXXXX", "Anonymized^Patient", "N/A", "000", "???", "No Name", "-"]
    assert all(map(is_stand_in, stand_ins))
    assert not any(map(is_stand_in, ["Xu^X", "Na", "ANON001", "Phantom", "100", "Null^Ann"]))


def test_strangers_share_no_word_in_any_spelling():
    assert are_strangers("Doe^Jane", "Roe^Richard")
    assert not are_strangers("MUELLER^ANNA", "Müller^Bella")
    assert not are_strangers("Anonymous", "Roe^Richard")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(*[st.text("aAeåüЮ张x^=, .-'\u0308\u200b", max_size=12)] * 2)
def test_any_two_texts_compare_the_same_either_way(one, other):
    assert compare_names(one, other) == compare_names(other, one)
    assert compare_names(one, one) in (Agreement.SAME, Agreement.UNKNOWN)

import pytest

from gpuboost.cli.header import find_header


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",spam,length\n0,ham,1.5\n1,spam,2\n", ["", "spam", "length"]),
        (",spam,from\na,ham,Ann\nb,spam,Bo\n", ["", "spam", "from"]),
        ("spam\tlength\n1\tspam\t2\n2\tham\t3\n", ["", "spam", "length"]),
        ("label,length\nham,1\nspam,2\n", ["label", "length"]),
        ("Target,spam,\nfrom,length,spam\nAnn,1,0\nBo,2,1\n", ["from", "length", "spam"]),
        ("spam,,\n2019,2020,spam\n1,2,3\n4,5,6\n", ["2019", "2020", "spam"]),
        ("sep=;\nsize, in kB;spam\n1,5;0\n", ["size, in kB", "spam"]),
        ("Mail\n\nspam\n1,5\n2,5\n", ["spam"]),
    ],
)
def test_the_header_is_neither_a_title_nor_a_row_of_values(text, names):
    assert find_header(text.splitlines(keepends=True), ["spam"], None).names == names

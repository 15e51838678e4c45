import pytest

from promptmix.segmenter.addresses import find_addresses


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See http://a-b.example/x?y=1.", ["http://a-b.example/x?y=1"]),
        ("www.example.com, or https://example.org!?", ["www.example.com", "https://example.org"]),
        ("(www.a.com/b_(c)).", ["www.a.com/b_(c)"]),
        ("[www.a.com](www.b.com/x),then", ["www.a.com", "www.b.com/x"]),
        ('<www.a.com> "www.b.com"c ‘www.c.com/’', ["www.a.com", "www.b.com", "www.c.com/"]),  # noqa: RUF001
        ("bbc.co.uk and bbc.com", ["bbc.co.uk"]),
        ("www.a.b and bbc.com... http://localhost", []),
        ("Write to a.b+c@mail.example.org.", ["a.b+c@mail.example.org"]),
        ('"a..b"@example.org, me@[192.0.2.1]', ['"a..b"@example.org', "me@[192.0.2.1]"]),
        ("me@home and ME@EXAMPLE.ORG", []),
    ],
)
def test_addresses(text, expected):
    assert [text[start:end] for start, end in find_addresses(text)] == expected


@pytest.mark.parametrize("unit", ["a", "a.", "a-", '\\"', "a@", "a@[", "www", "http://a"])
def test_a_long_near_miss_does_not_stall_the_search(unit):
    # A quadratic search would need many minutes for each.
    text = unit * (300_000 // len(unit)) + " me@example.org"

    assert list(find_addresses(text)) == [(len(text) - 14, len(text))]

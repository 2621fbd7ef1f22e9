import pytest
from hypothesis import given
from hypothesis import strategies as st

from drainlog.errors import BadInput
from drainlog.manifests.files import read_text
from drainlog.prices.csv_file import csv_prices
from drainlog.prices.machine import Machine

SMALL, BIG = (Machine(kind, "on-demand", "eu-west-1a", "eu-west-1") for kind in ("m5.large", "p3.xlarge"))
PLAIN = "instanceType,price\nm5.large,0.107\np3.xlarge,3.305\n"
SAVED = {
    "excel": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": PLAIN.replace("\n", "\r").encode(),
    "unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "european": "sep=;\nInstance Type;Price (€/h)\nm5.large;0,107 €\np3.xlarge;3,305\xa0€\n".encode("cp1252"),
    "quoted commas": b'type,hourly cost\n"m5.large","0,107"\n"p3.xlarge","3,305"\n',
    "titled": b"Prices, May\n,,\n,INSTANCE_TYPE , Price per hour,Note\n,M5.Large, $0.107 ,a\n,,,\n,p3.xlarge,$3.305\n",
    "by month too": b"type,Price (monthly),On-Demand,Spot\nm5.large,78,0.107,N/A\np3.xlarge,2412,3.305E+00,1\n",
    "joined": (PLAIN + PLAIN + "# from the invoice\nTotal,3.412\n").encode(),
}
BAD = {
    "": "no header",
    "m5.large,0.1": "no header",
    "type,price per month\na,70": "no header",
    "type,price,cost\na,1,2": "f:1: two columns give the price",
    "type,price\na,0,107": "f:2: it has more cells than the header",
    "type,price\na,cheap": "f:2: 'cheap' is not a price",
    "type,price\na,-1": "'-1' is not a price",
    "type,price\na,5%": "'5%' is not a price",
    "type,price\na,70/mo": "is not a price",
    "type,price\na,1.2.3": "is not a price",
    'type,price\na,"1,234"': "f:2: '1,234' can be read two ways. Write 1234 or 1,2340",
    "type;price\na;0,5\nb;1.234": "f:3: '1.234' can be read two ways",
    "type,price\na,$1\nb,€1": "one currency",
    "type,price\na,1\na,2": "f:3: 'a' costs 2.00 here, and 1.00 on line 2",
    "type,capacity type,price\na,sopt,1": "f:2: 'sopt' is not a capacity type",
    'type,price\n"a,1\nb,2\n': "not valid CSV",
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_spreadsheets_save_them(tmp_path, form):
    (tmp_path / "f").write_bytes(SAVED[form])
    assert csv_prices(read_text(tmp_path / "f", "CSV"), "f", [SMALL, BIG]) == {SMALL: 107_000, BIG: 3_305_000}


@pytest.mark.parametrize("text", BAD)
def test_a_bad_file_gets_its_cause(text):
    with pytest.raises(BadInput, match=BAD[text]):
        csv_prices(text, "f", [SMALL])


@pytest.mark.parametrize("written", ["1,234.50", "1.234,5", "JPY 1234.5"])
def test_thousands(written):
    assert csv_prices(f'type,price\nm5.large,"{written}"', "f", [SMALL]) == {SMALL: 1_234_500_000}


def test_the_row_that_says_most_about_the_place_wins():
    text = "type,market,region,zone,price\nm,,,,1\nm,On Demand,r,,2\nm,,r,ra,3\nm,SPOT,,ra,4\n"
    places = (("xa", "x"), ("rb", "r"), ("ra", "r"), ("ra", ""))
    machines = [Machine("m", "on-demand", *place) for place in places] + [Machine("m", "spot", z) for z in ("ra", "rb")]
    found = csv_prices(text, "f", machines)
    assert [found.get(machine, 0) // 10**6 for machine in machines] == [1, 2, 3, 3, 4, 0]


@given(st.lists(st.sampled_from([*',;"\n\r\0.01$e-', "m5.large,", "234"])).map("".join))
def test_any_rows_give_prices_or_a_message(rows):
    try:
        assert all(price > 0 for price in csv_prices("type,price\n" + rows, "f", [SMALL]).values())
    except BadInput as error:
        assert str(error).startswith("f:")

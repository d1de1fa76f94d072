import csv
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctgcn import InputError, open_cohort
from ctgcn.data.names import vendor_name
from tests.writers import (
    write_manifest,
)

ROWS = [
    ["a/1.nii", "covid", "007", "GE", "Hôpital Nord, étage 2"],
    ["a/2.nii", "normal", "7", "Siemens", "Süd; West"],
    ["a/3.nii", "normal", "NA7", "", ""],
]
HEADERS = [
    ["path", "label", "patient", "vendor", "hospital"],
    ["File Name", "DIAGNOSIS", "Subject_ID", " Manufacturer ", "Site"],
]


def listed(path, **options):
    return [
        [
            e.source.path.relative_to(path.parent).as_posix(),
            e.label,
            e.patient,
            e.vendor,
            e.hospital,
        ]
        for e in open_cohort(path, **options).entries
    ]


@settings(max_examples=150)
@given(
    st.sampled_from(HEADERS),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([[], [["Cohort, 2021; final"], []], [["", "", ""]]]),
    st.sets(st.sampled_from(["blank rows", "spaces", "capitals", "backslashes", "empty column"])),
    st.permutations(range(5)),
)
def test_a_manifest_however_it_is_saved(
    tmp_path_factory, header, separator, encoding, newline, title, habits, order
):
    rows = list(title)
    for original in (header, *ROWS):
        row = list(original)
        if "capitals" in habits:
            row[1], row[3] = row[1].upper(), row[3].upper()
        if "backslashes" in habits:
            row[0] = row[0].replace("/", "\\")
        row = [f" {row[i]} " if "spaces" in habits else row[i] for i in order]
        rows += [row + [""] * ("empty column" in habits)] + [[], [""] * 5] * (
            "blank rows" in habits
        )
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(rows)
    path = tmp_path_factory.mktemp("m") / "m.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert listed(path) == ROWS


def test_a_workbook_with_a_cover_sheet_and_formatted_ids(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("cases")
    for row in (["Cohort"], [], HEADERS[1], *ROWS):
        sheet.append(row)
    sheet["C4"], sheet["C4"].number_format, sheet["C5"] = 7, "000", 7
    book.save(tmp_path / "m.xlsx")
    assert listed(tmp_path / "m.xlsx") == ROWS
    book.copy_worksheet(sheet)
    book.save(tmp_path / "m.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        open_cohort(tmp_path / "m.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "no rows"),
        ("path,pcr\na,b", "no label column.*path, pcr"),
        ("path,class,diagnosis\na,b,c", "'class' and 'diagnosis' could each be the label"),
        ("path,label\na,b\nc,d,e", "row 3 has more cells"),
        ('path,label\na,"b\nc,d', "row 2: a quotation mark"),
        ("\0\1\2\0\0\0\3", "not a table"),
    ],
)
def test_a_broken_manifest_gets_its_cause(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_cohort(tmp_path / "m.csv")


def test_any_column_can_be_named(tmp_path):
    path = write_manifest(
        tmp_path / "m.csv", [{"Datei": "a", "label": "x", "PCR": "1.0", "site": "lung"}]
    )
    assert listed(path, columns={"path": "datei", "label": "PCR", "hospital": ""}) == [
        ["a", "1", None, "", ""]
    ]


def test_vendor_spellings():
    spellings = {
        "GE": [
            "GE MEDICAL SYSTEMS",
            "ge",
            "\uff27\uff25",
            "GE Healthcare",
            "General Electric",
            "G.E. Medical Systems",
        ],
        "Siemens": ["SIEMENS", "Siemens Healthineers", "siemens healthcare gmbh"],
        "Philips": ["Philips Medical Systems", "PHILIPS"],
        "Gemini Imaging": ["Gemini Imaging"],
        "0": ["0"],
        "": ["", "n/a", "Unknown", "ANONYMIZED"],
    }
    assert {name: {*map(vendor_name, texts)} for name, texts in spellings.items()} == {
        n: {n} for n in spellings
    }

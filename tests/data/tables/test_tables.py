"""Text and workbooks, as people save them."""

import gzip
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from openpyxl.styles import Font

from ctgcn import InputError, open_cohort
from ctgcn.data.cohorts import checks
from ctgcn.data.cohorts.cases import read_cases
from ctgcn.data.tables import limits, text

WESTERN = ["Hôpital Nord", "Süd", "São Paulo", "St. Mary\u2019s", "Gießen", "é", "€", "North"]
OTHERS = ["新冠肺炎", "武汉", "Москва", "تهران", "Łódź", "Hà Nội", "≥5"]


def hospitals(path, names, encoding):
    lines = ["path,label,hospital", *(f"p{n}.nii,a,{name}" for n, name in enumerate(names))]
    path.write_bytes("\n".join(lines).encode(encoding))
    return [entry.hospital for entry in open_cohort(path).entries]


@given(st.lists(st.sampled_from(WESTERN + OTHERS), min_size=1), st.data())
def test_any_name_is_read_as_written(tmp_path, names, data):
    encodings = ["utf-8", "utf-8-sig", "utf-16", *["cp1252"] * (set(names) <= set(WESTERN))]
    assert hospitals(tmp_path / "m.csv", names, data.draw(st.sampled_from(encodings))) == names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("first", ["North", "新冠肺炎"])
def test_text_beyond_the_part_that_decides_the_encoding(tmp_path, monkeypatch, encoding, first):
    names = [first] * 20 + ["Süd"]
    for size in range(60, 70):
        monkeypatch.setattr(text, "SAMPLE_BYTES", size)
        assert hospitals(tmp_path / "m.csv", names, encoding) == names
    with pytest.raises(InputError, match=r"Save it as CSV \(UTF-8\)"):
        hospitals(tmp_path / "m.csv", ["North"] * 20 + ["Süd"], "cp1252")


SMALL = pd.DataFrame(
    {"patient": ["007", "8", "9"], "label": ["a", "b", "a"], "sex": ["F", "M", "F"]}
)
NUMBERS = pd.DataFrame([[0.5, -1200.25], [1e-7, 2], [3, 4.125]], columns=["mean", "energy"])
FORMS = {
    "plain": lambda f: NUMBERS.to_csv(f, index=False),
    "with an index": lambda f: NUMBERS.to_csv(f),
    "decimal commas": lambda f: NUMBERS.to_csv(f, sep=";", decimal=",", index=False),
    "thousands": lambda f: f.write_text('x,y\n0.5,"-1,200.25"\n1e-7,2\n3,4.125'),
    "German thousands": lambda f: f.write_text("x;y\n0,5;-1.200,25\n1e-7;2\n3;4,125"),
    "no header": lambda f: NUMBERS.to_csv(f, header=False, index=False),
    "numbered header": lambda f: pd.DataFrame(NUMBERS.to_numpy()).to_csv(f, index=False),
    "numbered header and index": lambda f: pd.DataFrame(NUMBERS.to_numpy()).to_csv(f),
    "savetxt": lambda f: np.savetxt(f, NUMBERS),
    "savetxt with a header": lambda f: np.savetxt(f, NUMBERS, header="mean energy"),
    "a title": lambda f: f.write_text(
        "Radiomics export\n\n" + NUMBERS.to_csv(index=False, sep="\t")
    ),
    "with the manifest's columns": lambda f: (
        SMALL.assign(label=[0, 1, 0], diagnostics_Hash="x").join(NUMBERS).to_csv(f, index=False)
    ),
    "in another order": lambda f: NUMBERS.assign(PatientID=[7, 8, 9])[::-1].to_csv(f, index=False),
}


def read_features(folder, name="f.csv"):
    SMALL.to_csv(folder / "m.csv", index=False)
    cohort = open_cohort(folder / "m.csv", features=folder / name)
    return np.array([entry.values for entry in cohort.entries])


@pytest.mark.parametrize("form", FORMS)
def test_a_feature_table_is_read_as_it_is_saved(form, tmp_path):
    FORMS[form](tmp_path / "f.csv")
    np.testing.assert_array_equal(read_features(tmp_path), NUMBERS)


def test_a_table_from_r_has_no_name_for_its_row_numbers(tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 6))
    pd.DataFrame(x, [1, 2, 3], [*"abcdef"]).to_csv(tmp_path / "f.csv", sep=" ", index_label=False)
    np.testing.assert_array_equal(read_features(tmp_path), x)


def test_rows_longer_than_the_parsers_limit_for_a_cell(tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 8000))
    for separator in " ;":
        np.savetxt(tmp_path / "f.csv", x, delimiter=separator)
        np.testing.assert_array_equal(read_features(tmp_path), x)


@settings(max_examples=60)
@given(
    arrays(float, (3, 4), elements=st.floats(allow_infinity=False)).filter(
        lambda x: not (np.isnan(x).all(0).any() or np.isnan(x).all(1).any())
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "NA", "nan", "#N/A", "?", "-", "None"]),
)
def test_any_numbers_and_empty_cells_come_back(tmp_path, numbers, separator, empty):
    table = pd.DataFrame(numbers, columns=[*"wxyz"])
    table.to_csv(tmp_path / "f.csv.gz", sep=separator, na_rep=empty, index=False)
    np.testing.assert_array_equal(read_features(tmp_path, "f.csv.gz"), numbers)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n3,4\n5,high", "row 4: 'y' holds 'high'"),
        ("x,y\n1,2\n3,inf\n5,6", "row 3: 'y' holds 'inf'"),
        ("x,y\n1,2\n3,1_2\n5,6", "row 3: 'y' holds '1_2'"),
        ("x,y\n1,2 mm\n3,4 mm\n5,6 mm", "row 2: 'y' holds '2 mm'"),
        ("x,y\n1,(2.5)\n3,4.5-\n5,6", r"row 2: 'y' holds '\(2.5\)'"),
        ("x,y\n1,2\n3,4\n5", "row 4 has 1 cells.*cut short"),
        ("x,y\n1,2\n3,4", "2 rows of features, but the manifest has 3"),
        ('x,y\n"1,234",2.5\n3,4\n5,6', "row 2: '1,234'.*thousands or decimals"),
        ("x;y\n1,5;2\n3;4\n5;1.234", "row 4: '1.234'.*thousands or decimals"),
        ("patient,x\n7,1\n8,2\n10,3", "row 4 is of the patient '10'"),
    ],
)
def test_a_faulty_feature_table_is_named(content, message, tmp_path):
    (tmp_path / "f.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_features(tmp_path)


@pytest.mark.parametrize(
    ("array", "message"), [([1, np.inf, 2], "row 2, column 1"), ([None] * 3, "plain numbers")]
)
def test_a_faulty_array_is_named(array, message, tmp_path):
    np.save(tmp_path / "f.npy", array)
    with pytest.raises(InputError, match=message):
        read_features(tmp_path, "f.npy")


@pytest.mark.parametrize(
    ("piece", "megabytes", "message"),
    [(b"\n", 8, "rows"), (b"0,0\n", 16, "rows"), (b"a", 40, "one row"), (b",", 4, "columns")],
)
def test_a_small_file_that_unpacks_to_too_much(piece, megabytes, message, tmp_path):
    content = b"x,y\n" + piece * (megabytes * limits.MB // len(piece))
    (tmp_path / "f.csv.gz").write_bytes(gzip.compress(content, 1))
    with pytest.raises(InputError, match=f"over the limit of .*{message}"):
        read_features(tmp_path, "f.csv.gz")


def test_a_gzip_that_is_cut_short(tmp_path):
    (tmp_path / "f.csv.gz").write_bytes(gzip.compress(NUMBERS.to_csv().encode())[:-9])
    with pytest.raises(InputError, match="damaged or cut short"):
        read_features(tmp_path, "f.csv.gz")


def test_memory_stays_within_three_times_the_numbers(tmp_path, monkeypatch):
    x = np.random.default_rng(0).normal(size=(800, 1000)).round(4)
    ids = pd.DataFrame({"patient": range(800), "label": np.arange(800) % 2, "k": range(800)})
    ids.join(pd.DataFrame(x).add_prefix("f")).to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(text, "SAMPLE_BYTES", 2**16)  # as small a share as in a large table
    monkeypatch.setattr("ctgcn.data.tables.table.SAMPLE_CELLS", 10_000)
    open_cohort(tmp_path / "t.csv")  # loads the libraries
    tracemalloc.start()
    cases = read_cases(open_cohort(tmp_path / "t.csv"))
    checks.require_trainable(cases)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes
    np.testing.assert_array_equal([entry.values for entry in cases.entries], x)


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in [["path", "label"], *([f"{n}.nii", "ab"[n % 2]] for n in range(rows))]:
        book.active.append(row)
    book.save(path)
    return book


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, change(name, content))


def test_formatting_in_the_last_column_and_row_costs_nothing(tmp_path, monkeypatch):
    book = workbook(tmp_path / "m.xlsx", 300)
    for row in (*range(1, 302), 100_000):
        book.active.cell(row, 16384).font = Font(bold=True)
    book.save(tmp_path / "m.xlsx")
    monkeypatch.setattr(limits, "CELLS", limits.Limit(300 * 20, "cells"))
    assert [e.id for e in open_cohort(tmp_path / "m.xlsx").entries] == [
        f"{n}.nii" for n in range(300)
    ]


def test_strict_open_xml(tmp_path):
    def strict(_, content):
        for part in (b"spreadsheetml", b"officeDocument", b"drawingml"):
            usual = b"http://schemas.openxmlformats.org/%b/2006/" % part
            content = content.replace(usual, b"http://purl.oclc.org/ooxml/%b/" % part)
        return content.replace(b"<workbook ", b'<workbook conformance="strict" ')

    workbook(tmp_path / "m.xlsx", 3)
    rewrite(tmp_path / "m.xlsx", strict)
    assert [entry.label for entry in open_cohort(tmp_path / "m.xlsx").entries] == [*"aba"]


@pytest.mark.parametrize("part", ["sheet1.xml", "workbook.xml", "Types].xml"])
def test_a_damaged_workbook_is_named(part, tmp_path):
    workbook(tmp_path / "m.xlsx", 300)
    rewrite(tmp_path / "m.xlsx", lambda name, xml: xml[:-200] if name.endswith(part) else xml)
    with pytest.raises(InputError, match="is damaged"):
        open_cohort(tmp_path / "m.xlsx")

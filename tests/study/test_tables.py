import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from ctgcn.reporting import store, tables


@given(st.lists(st.text("'=+-@1.a ,\"\n", max_size=5), min_size=1))
def test_text_comes_back_from_a_table_as_it_went_in(tmp_path, cells):
    store.write_csv(tmp_path / "t.csv", pd.DataFrame({"id": cells, "seed": 0}))
    assert list(store.read_csv(tmp_path / "t.csv").id) == cells


def test_latex_is_escaped():
    assert r"\textbackslash{}input\{x\} & {[}a\_b] \\" in tables.as_latex(
        [["h", "i"], [r"\input{x}", "[a_b]"]]
    )

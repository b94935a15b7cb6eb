from pathlib import Path

import pandas as pd
import pytest

from bfm2.study import analyse

FORMAT_1 = Path(__file__).parents[1] / "format-1" / "study"
KEY = "segment,kind\n01,real\n1,generated\nNA,real\n"
RATINGS = "reader,segment,rating\nA,01,2\nA,1,5\nA,NA,1\n"


def from_text(folder, ratings=RATINGS, key=KEY, **options):
    for name, text in {"ratings.csv": ratings, "key.csv": key}.items():
        (folder / name).write_bytes(text.encode())
    return analyse(folder / "ratings.csv", folder / "key.csv", **options)


def test_format_1_is_still_read_and_its_check_stays_out_of_the_statistics():
    result = analyse(FORMAT_1.glob("*-ratings.csv"), FORMAT_1 / "key.csv")
    assert result.readers["U"].tolist() == [4, 1.5, 12.5]
    assert result.readers["n_generated"].tolist() == [2, 2, 4]
    assert result.agreement["segments"].tolist() == [4]
    assert result.attention.to_numpy().tolist() == [[1, 1, 0], [1, 0, 0]]
    assert "=too regular, at 10 Hz" in result.ratings["comment"].tolist()


def test_a_newer_key_is_refused_whatever_its_columns(tmp_path):
    with pytest.raises(ValueError, match="key.csv has key format 2.*Upgrade"):
        from_text(tmp_path, key="stimulus;origin;format\nX;real;2,0\n")


def test_a_row_of_totals_is_named_and_not_taken_for_a_newer_key(tmp_path):
    key = "segment,kind,format\nX,real,1\nY,generated,1\nTotal,,2\n"
    with pytest.raises(ValueError, match="key.csv, line 4 .Total"):
        from_text(tmp_path, key=key)


def test_a_spreadsheets_csv_equals_a_clean_one(tmp_path):
    clean = from_text(tmp_path).readers
    assert clean["real_mean"]["A"] == 1.5
    saved = "\ufeffStudy;;\r\nReader;SEGMENT;Rating\r\n"
    saved += "A;01;2,0\r\n;;\r\nA;1;5\r\nA ;NA;1\r\n"
    pd.testing.assert_frame_equal(
        from_text(tmp_path, saved, KEY.upper()).readers, clean
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("B,1,6", "must be 1, 2"),
        ("B,1,0", "must be 1, 2"),
        ("B,1,2.5", "must be 1, 2"),
        ("B,1,fake", "must be 1, 2"),
        ("B,1,", "is missing"),
        (",1,2", "another name"),
        ("A,1,4", "rated twice"),
        ("A,7,4", "key lacks"),
    ],
)
def test_a_bad_rating_is_named_by_line(tmp_path, row, message):
    with pytest.raises(ValueError, match=f"ratings.csv, line 5.*{message}"):
        from_text(tmp_path, RATINGS + row)


@pytest.mark.parametrize(
    ("row", "message"),
    [("2,fake", "kind must be"), ("1,real", "listed twice"), (",real", "no name")],
)
def test_a_bad_key_is_named_by_line(tmp_path, row, message):
    with pytest.raises(ValueError, match=f"key.csv, line 5.*{message}"):
        from_text(tmp_path, key=KEY + row)


def test_a_repeat_across_files_names_both(tmp_path):
    from_text(tmp_path)
    (tmp_path / "again.csv").write_text("reader,segment,rating\nA,1,3\n")
    with pytest.raises(ValueError, match="ratings.csv, line 3.*\nagain.csv, line 2"):
        analyse(
            [tmp_path / "ratings.csv", tmp_path / "again.csv"], tmp_path / "key.csv"
        )


def test_an_absent_row_is_named_by_the_key_or_counted_if_allowed(tmp_path):
    ratings = RATINGS + "B,1,4\nB,NA,2\n"
    with pytest.raises(ValueError, match="key.csv, line 2.*reader B.*missing"):
        from_text(tmp_path, ratings)
    result = from_text(tmp_path, ratings, allow_missing=True)
    assert result.attention["missing"].to_dict() == {"A": 0, "B": 1}
    assert result.readers["n_real"].tolist() == [2, 1, 3]


def test_no_ratings_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="ratings.csv has no rows"):
        from_text(tmp_path, "reader,segment,rating\n")
    with pytest.raises(ValueError, match="ratings is empty"):
        analyse(tmp_path.glob("*.tsv"), tmp_path / "key.csv")

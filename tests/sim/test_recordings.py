import numpy as np
import pytest

from sim.recordings import RecordingError, read_recording, read_recordings

VALID_CSV = "t,x,y,z\n" + "".join(
    f"{index / 60:.4f},{index / 200:.4f},1.6000,{index / 900:.4f}\n" for index in range(200)
)


def read_csv_content(tmp_path, content):
    path = tmp_path / "walk.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_recording(path)


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV.encode("utf-8-sig"),
        VALID_CSV.replace("\n", "\r\n").encode("utf-16"),
        "\n" + VALID_CSV.replace("\n", "\n\n"),
        "My walk\n" + VALID_CSV.replace(",", ";").replace(".", ",") + ";;;\n",
        VALID_CSV.upper().replace(",", ", "),
    ],
    ids=["bom", "utf-16 with crlf", "blank lines", "title and decimal commas", "upper case"],
)
def test_csv_variants_give_identical_points(tmp_path, content):
    points_m = read_csv_content(tmp_path, content).points_m
    expected_points_m = read_csv_content(tmp_path, VALID_CSV).points_m
    assert np.array_equal(points_m, expected_points_m)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "header"),
        ("t,x,y,z\n", "segment"),
        (VALID_CSV + "#REF!,1,1,1\n", "line 202"),
        (VALID_CSV + "0,1,1,1\n", "must increase"),
    ],
    ids=["empty", "no rows", "non-numeric cell", "decreasing time"],
)
def test_invalid_csv_raises_error_with_cause(tmp_path, content, expected_message):
    with pytest.raises(RecordingError, match=expected_message):
        read_csv_content(tmp_path, content)


def test_up_axis_is_inferred_for_public_recordings(data_directory):
    recordings = read_recordings(data_directory / "tracks")
    assert [recording.up_axis for recording in recordings] == ["y", "y", "y", "z", "z"]

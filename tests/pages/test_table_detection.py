"""Table detection on degraded pages, and rejection of unreliable grids."""

import csv

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from PIL import Image, ImageDraw

from ivnet import FieldReader, pages
from synthetic_pages import (
    BACKGROUND_INTENSITY,
    PAGE_SIZE,
    draw_table,
    erase_random_blobs,
    generate_numbers,
    generate_random_page,
    simulate_photo,
)

TEXTS = generate_numbers(9, 5)
# The `page` fixture's table spans x from 110 to 990, and has rows of 56 pixels from y = 260.
COLUMN_WIDTHS = [90, 330, 130, 130, 200]
# With OpenCV 4, another check is the first to reject the page with an eroded line.
ERODED_LINE_REASON = "missing" if cv2.__version__.startswith("4.") else "partial ruling line"


@pytest.fixture(scope="module")
def page():
    return draw_table(TEXTS, COLUMN_WIDTHS)


@pytest.fixture(scope="module")
def reader():
    return FieldReader.digits()


def read_cells(table, reader):
    return [reader.predict(row).tolist() for row in table.cells]


def draw_line(page, *coordinates, fill=40, width=2):
    image = page.image()
    ImageDraw.Draw(image).line(coordinates, fill, width)
    return page._replace(pixels=np.array(image))


@pytest.mark.parametrize(
    "distortions",
    [
        {"tilt": -31},
        {"perspective": 0.12},
        {"bend": 15},
        {"shadow": 0.6},
        {"blur": 2},
        {"tilt": 7, "perspective": 0.06, "bend": 8, "shadow": 0.4, "blur": 1.2, "noise": 6},
    ],
    ids="+".join,
)
def test_distorted_photo_is_read(page, reader, distortions):
    photo = simulate_photo(page, **distortions)
    (table,) = pages.tables(photo.pixels)
    assert photo.has_same_grid(table)
    assert read_cells(table, reader) == TEXTS


@pytest.mark.parametrize("seed", range(12))
def test_random_table_is_segmented_with_white_empty_cells(seed):
    photo = generate_random_page(seed)
    table = pages.tables(photo.pixels)[0]
    assert photo.has_same_grid(table)
    assert table.is_empty.tolist() == (np.array(photo.texts) == "").tolist()
    for row, column in np.argwhere(table.is_empty):
        assert (table.cells[row][column] == 255).all()


# Each function takes the `page` fixture, and returns a variant or another page.
IRREGULAR_PAGES = {
    "eroded": lambda page: erase_random_blobs(page, 0),
    "half a line": lambda page: draw_line(
        page, 110, 428, 520, 428, fill=BACKGROUND_INTENSITY, width=6
    ),
    "framed": lambda page: draw_line(page, 40, 40, 1200, 40, 1200, 1720, 40, 1720, 40, 40),
    "overshoot": lambda page: draw_line(page, 110, 260, 85, 260),
    "close double line": lambda page: draw_line(page, 110, 323, 990, 323),
    "wide double line": lambda page: draw_line(page, 110, 330, 990, 330),
    "hairlines": lambda _: draw_table(TEXTS, COLUMN_WIDTHS, line_width=1, line_intensity=215),
    "one row": lambda _: draw_table([["1034", "8118", "7738", "3440"]], 140, 40),
    "open sides": lambda _: draw_table(TEXTS, COLUMN_WIDTHS, has_open_sides=True),
    "narrow, empty, open column": lambda _: draw_table(
        [["", "1", "23"]] * 4, [70, 130, 300], has_open_sides=True
    ),
    "tall header": lambda _: draw_table(TEXTS, COLUMN_WIDTHS, [112, *[56] * 8]),
}


@pytest.mark.parametrize("case", IRREGULAR_PAGES)
def test_irregular_ruling_lines_are_detected(page, case):
    irregular_page = IRREGULAR_PAGES[case](page)
    (table,) = pages.tables(irregular_page.pixels)
    assert irregular_page.has_same_grid(table)


def test_cleaning_keeps_punctuation_and_faint_text_and_removes_noise(reader):
    texts = [["12.5", "-3", ""], ["7/10", "", "1,200"]]
    page = draw_table(texts, 200, 70, text_intensity=190)
    (table,) = pages.tables(draw_line(page, 600, 290, 602, 290).pixels)
    assert read_cells(table, reader) == texts


@pytest.mark.parametrize(
    ("modify_page", "reason"),
    [
        (
            lambda _: draw_table(TEXTS, COLUMN_WIDTHS, without=[("row", 4)]),
            "missing within row 4",
        ),
        (
            lambda _: draw_table(TEXTS, COLUMN_WIDTHS, without=[("row", 1)]),
            "missing within row 1",
        ),
        (
            lambda _: draw_table(TEXTS, without=[("column", 2)]),
            "missing within column 2",
        ),
        (
            lambda _: draw_table(TEXTS, without=[("row", index) for index in range(2, 9)]),
            "within row 2",
        ),
        (
            lambda page: draw_line(page, 60, 460, 230, 460, fill=160, width=170),
            "occluded at column 1",
        ),
        (lambda page: draw_line(page, 110, 456, 990, 456), "before row 5 may not be a ruling line"),
        (
            lambda _: generate_random_page(1170),
            f"{ERODED_LINE_REASON} within row 14",
        ),
        (lambda page: page._replace(pixels=page.pixels[345:]), "extends beyond the image"),
    ],
    ids=["row", "first row", "column", "most rows", "occluded", "struck out", "eroded", "cropped"],
)
def test_rejected_table_is_omitted_with_warning(page, modify_page, reason):
    with pytest.warns(UserWarning, match=f"could not be segmented reliably: .*{reason}"):
        assert pages.tables(modify_page(page).pixels) == []


def test_small_text_in_corner_of_large_cell_is_read(reader):
    image = draw_table([[""] * 3] * 2, 300, 220).image()
    for index, text in enumerate("123456"):
        position = 118 + 300 * (index % 3), 472 + 220 * (index // 3)
        ImageDraw.Draw(image).text(position, text, 0, anchor="ls", font_size=22)
    assert read_cells(pages.tables(image)[0], reader) == [[*"123"], [*"456"]]


def test_inverted_row_is_read(page, reader):
    pixels = page.pixels.copy()
    first_row = np.s_[260:316, 110:990]
    pixels[first_row] = 275 - pixels[first_row].astype(int)  # Swaps the intensities 30 and 245.
    assert read_cells(pages.tables(pixels)[0], reader) == TEXTS


def test_tables_are_sorted_by_descending_area():
    small = draw_table(generate_numbers(2, 3))
    combined = draw_table(TEXTS, corner=(110, 500), on=small)
    assert [table.shape for table in pages.tables(combined.pixels)] == [(9, 5), (2, 3)]


@pytest.mark.parametrize(
    "convert_page",
    [
        lambda page: page.image().convert("RGB"),
        lambda page: page.image().convert("1", dither=Image.Dither.NONE),
        lambda page: page.pixels / 255,
        lambda page: page.pixels.astype(np.uint16) << 8,
        lambda page: np.dstack([*[np.zeros_like(page.pixels)] * 3, 255 - page.pixels]),
    ],
    ids=["colour", "one bit", "floats", "16 bits", "transparent"],
)
def test_pixel_formats_give_same_text(page, reader, convert_page):
    assert read_cells(pages.tables(convert_page(page))[0], reader) == TEXTS


def test_corners_use_original_coordinates_after_downscaling(page):
    enlarged = page.image().resize([3 * length for length in PAGE_SIZE])
    assert pages.tables(enlarged)[0].corners[0, 0, 0] == pytest.approx([333, 783], abs=12)


def generate_block_noise(height, width, block_size, seed):
    """Return an image of square blocks with uniformly random intensities."""
    intensities = np.random.default_rng(seed).integers(256, size=(height, width), dtype=np.uint8)
    rows, columns = np.indices((height, width)) // block_size
    return intensities[rows, columns]


@pytest.mark.filterwarnings("ignore:a table could not")
@settings(max_examples=25)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 4), st.integers(0, 9))
def test_fine_noise_contains_no_table(height, width, block_size, seed):
    assert pages.tables(generate_block_noise(height, width, block_size, seed)) == []


@pytest.mark.filterwarnings("ignore:a table could not")
def test_tables_in_coarse_noise_have_consistent_shapes_and_nonzero_cell_sizes():
    """The edges of large blocks form a grid, so some of these images do contain a table."""
    table_count = 0

    @settings(max_examples=25)
    @given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 40), st.integers(0, 9))
    @example(234, 213, 31, 0)
    @example(153, 224, 31, 9)
    def check_tables(height, width, block_size, seed):
        nonlocal table_count
        for table in pages.tables(generate_block_noise(height, width, block_size, seed)):
            table_count += 1
            row_count, column_count = table.shape
            assert [len(row) for row in table.cells] == [column_count] * row_count
            assert table.is_empty.shape == table.shape
            assert table.corners.shape == (*table.shape, 4, 2)
            assert all(cell.size for row in table.cells for cell in row)

    check_tables()
    assert table_count > 0


def test_text_and_single_box_are_not_tables():
    assert pages.tables(draw_table([["12"]], 400, 200).pixels) == []


@pytest.mark.filterwarnings("ignore:a table could not")
def test_accuracy_on_sudoku_photos(data_directory, reader):
    with (data_directory / "grids/train.csv").open() as file:
        records = list(csv.DictReader(file))[::3]
    is_correct = []
    for record in records:
        table = pages.tables(data_directory / "grids" / record["file"])[0]
        # A label has one digit for each cell, with 0 for an empty cell.
        prediction = "".join(text or "0" for text in np.ravel(read_cells(table, reader)))
        is_correct.append(prediction == record["label"])
    assert np.mean(is_correct) >= 0.85

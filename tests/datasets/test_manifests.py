import pytest
from PIL import Image

from ivnet.datasets import iter_inputs, load
from ivnet.output import format_csv

IMAGE_NAMES = ["images/b 1.png", "images/a.png", "-c.png"]


@pytest.fixture
def root(tmp_path):
    """A directory of images whose intensity is their index in `IMAGE_NAMES`."""
    (tmp_path / "set/images").mkdir(parents=True)
    for intensity, name in enumerate(IMAGE_NAMES):
        Image.new("L", (6, 4), intensity).save(tmp_path / "set" / name)
    return tmp_path / "set"


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def get_intensities(data):
    return data.samples[:, 0, 0].tolist()


MANIFESTS = {
    "plain": "file,label\n{0},007\n{1},1.50\n",
    "no header": "{0},007\n{1},1.50\n",
    "other names": "Amount;Scan\n007;{0}\n1.50;{1}\n",
    "spaces": '"{0}" 007\n{1} 1.50\n',
    "more columns": ",width,Path,class,note\n0,6,{0},007,\n1,6,{1},1.50,faint\n",
    "id": "id,label\n{0},007\n{1},1.50\n",
    "absolute": "file\tlabel\n{root}/{0}\t007\n{root}/{1}\t1.50\n",
    "backslashes": "file,label\r\n.\\images\\b 1.png,007\r\nimages\\a.png,1.50\r\n",
}


@pytest.mark.parametrize("variant", MANIFESTS)
def test_manifest_gives_images_and_verbatim_labels(root, variant):
    path = write_file(root / "list.csv", MANIFESTS[variant].format(*IMAGE_NAMES, root=root))
    data = load(path)
    assert (data.kind, get_intensities(data), data.labels.tolist()) == (
        "images",
        [0, 1],
        ["007", "1.50"],
    )
    assert data.names == [str(root / name) for name in IMAGE_NAMES[:2]]
    assert [get_intensities(batch) for batch in iter_inputs(path, batch_size=1)] == [[0], [1]]


def test_first_row_with_text_label_is_not_a_header(root):
    assert get_intensities(
        load(write_file(root / "list.csv", "-c.png,cat\nimages/a.png,dog\n"))
    ) == [2, 1]


@pytest.mark.parametrize("separator", ",;\t")
def test_spaces_in_every_path_and_label_are_text(root, separator):
    text = f"images/b 1.png{separator}New York\n" * 3
    assert load(write_file(root / "list.csv", text)).labels.tolist() == ["New York"] * 3


def test_only_load_requires_labels(root):
    path = write_file(root / "list.txt", "file\n-c.png\nimages/a.png\n")
    assert get_intensities(next(iter_inputs(path))) == [2, 1]
    with pytest.raises(ValueError, match="which column holds the labels"):
        load(path)


@pytest.mark.parametrize("extra_directories", [[], ["more"]])
def test_manifests_in_a_directory_are_its_splits(root, extra_directories):
    write_file(root / "train.csv", "file,label\nimages/a.png,x\n")
    with pytest.raises(ValueError, match="has no test table"):
        load(root, split="test")
    write_file(root / "Test.tsv", "file\tlabel\n-c.png\ty\n")
    for name in extra_directories:
        (root / name).mkdir()
    assert (get_intensities(load(root)), get_intensities(load(root, split="test"))) == ([1], [2])


def test_unlabeled_manifests_fall_back_to_class_directories(root):
    (root / "other").mkdir()
    (root / "-c.png").rename(root / "other/c.png")
    for name in "train.txt", "test.txt":
        write_file(root / name, "images/a.png\n")
    with pytest.warns(UserWarning, match="the subdirectories are read as classes"):
        assert load(root).labels.tolist() == ["images", "images", "other"]


@pytest.mark.parametrize("output_directory", [".", "images", "out", "../elsewhere"])
def test_prediction_output_is_a_manifest(root, output_directory, monkeypatch):
    labels = ["=1+1", "'-a;@b", "-7"]
    text = format_csv(
        [("input", "label", "confidence"), *zip(IMAGE_NAMES, labels, ["0.5"] * 3, strict=True)]
    )
    path = write_file(root / output_directory / "predictions.csv", text)
    monkeypatch.chdir(root if output_directory == "../elsewhere" else root.parent)
    data = load(path)
    assert (get_intensities(data), data.labels.tolist()) == ([0, 1, 2], labels)


def test_manifest_directory_precedes_working_directory(root, monkeypatch):
    monkeypatch.chdir(root)
    with pytest.raises(FileNotFoundError, match="row 2"):
        load(write_file(root / "images/list.csv", "file,label\nimages/a.png,x\n"))
    Image.new("L", (6, 4), 9).save("a.png")
    with pytest.warns(UserWarning, match="the working directory has other files of the same names"):
        assert get_intensities(
            load(write_file(root / "images/list.csv", "input,label\na.png,x\n"))
        ) == [1]


@pytest.mark.parametrize(
    ("name", "error"),
    [("gone.png", FileNotFoundError), ("bad.png", ValueError), ("x" * 9000, OSError)],
    ids=["missing", "damaged", "overlong"],
)
def test_unreadable_image_error_names_the_row(root, name, error):
    write_file(root / "bad.png", "text")
    path = write_file(root / "list.csv", f"file,label\n-c.png,x\n\n{name},y\nimages/a.png,z\n")
    with pytest.raises(error, match=f"row 4: .*{name[:20]}") as error_info:
        load(path)
    assert str(path) in str(error_info.value)
    errors = []
    assert get_intensities(next(iter_inputs(path, on_error=errors.append))) == [2, 1]
    assert list(map(str, errors)) == [str(error_info.value)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (",y\n", "row 3 has no path"),
        ("-c.png,\n", "row 3 has no label"),
        ('-c.png,"\n-c.png,"\n', "row 3 has a quote"),
    ],
)
def test_invalid_manifest_error_names_the_row(root, rows, message):
    with pytest.raises(ValueError, match=rf"list\.csv: {message}"):
        load(write_file(root / "list.csv", "file,label\nimages/a.png,x\n" + rows))


@pytest.mark.parametrize(
    ("name", "options"),
    [("id", {}), ("file", {"columns": ["a"]}), ("file", {"ignore_columns": ["file"]})],
)
def test_feature_table_may_have_a_path_column(root, name, options):
    path = write_file(root / "features.csv", f"{name},a,label\n-c.png,1.5,x\n")
    assert load(path, **options).samples.tolist() == [[1.5]]


@pytest.mark.parametrize("header", ["", "file\n"])
@pytest.mark.parametrize("stem", ["scan 2024", "Meier, A"])
def test_list_of_paths_keeps_spaces_and_commas_in_names(tmp_path, header, stem):
    names = [f"{stem} {index}.png" for index in range(3)]
    for name in names:
        Image.new("L", (2, 2)).save(tmp_path / name)
    (tmp_path / "list.txt").write_text(header + "\n".join(names))
    actual = [name for batch in iter_inputs(tmp_path / "list.txt") for name in batch.names]
    assert actual == [str(tmp_path / name) for name in names]

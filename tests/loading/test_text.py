"""Class names and config files, as people save them."""

import json
from pathlib import Path

import pytest

from rex_captum.cli.options import parse
from rex_captum.loading.class_names import read_class_names

NAMES = ["café", "no", "sea lion"]


def names_in(text, encoding="utf-8"):
    Path("names.txt").write_bytes(text.encode(encoding))
    return read_class_names(Path("names.txt"))


def settings_in(text, encoding="utf-8"):
    Path("rex.yaml").write_bytes(text.encode(encoding))
    return parse(["explain", "a", "--model", "m", "--config", "rex.yaml", "--margin", "2"])[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_files_as_windows_saves_them(encoding):
    assert names_in("café\r\nno\r\nsea\xa0lion \r\n\r\n", encoding) == NAMES
    options = settings_in("margin: 4\r\n# réglé\r\nmax-explanations: 2\r\n", encoding)
    assert (options["margin"], options["max_explanations"]) == (2, 2)


@pytest.mark.parametrize("read", [names_in, settings_in])
def test_a_legacy_code_page_is_not_guessed(read):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        read("# café\n", "cp1252")


@pytest.mark.parametrize(
    "line",
    ["{0} {1}", "{0}: {1}", "{0},{1}", "{0}\t{1}", "{0};{1};;", "{0:03}. {1}", '"{0}","{1}"',
     "{0} - {1}", "{0:.1f},{1}", "{0:.2E},{1}\0", "{1},{0}", "{1}: {0}", "{1} {0}"],
)  # fmt: skip
def test_numbered_lines_in_any_order(line):
    assert names_in("\n".join(line.format(i, NAMES[i]) for i in (2, 0, 1))) == NAMES


@pytest.mark.parametrize(
    "data",
    [
        NAMES,
        {i: NAMES[i] for i in (2, 0, 1)},
        {NAMES[i]: i for i in (2, 0, 1)},
        {i: [f"n0{i}", NAMES[i]] for i in (2, 0, 1)},
        {"id2label": dict(enumerate(NAMES)), "eps": 1e-12, "layers": [3, 4], "act": None},
    ],
)
def test_names_as_json_or_as_python_prints_them(data):
    for text in (json.dumps(data), json.dumps(data, indent="\t"), repr(data)):
        assert names_in(text) == NAMES


def test_folders_named_by_digits_and_escaped_emoji():
    assert names_in('{"1": 0, "10": 1, "2": 2}') == ["1", "10", "2"]
    assert names_in(json.dumps(["🐈", "🐕"])) == ["🐈", "🐕"]


@pytest.mark.parametrize(
    "names",
    [["30 mph", "50 mph"], ["grade 1", "grade 0"], ["3", "1"], ["[none]", "tench, Tinca tinca"]],
)
def test_names_that_only_look_like_more(names):
    assert names_in("\n".join(names)) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 cat\n2 dog", "start at 1"),
        ('{"cat": 1, "dog": 2}', "start at 1"),
        ("0 cat\n2 dog", "no name has the number 1"),
        ("0 cat\n0 dog", "no name has the number 1"),
        ("id,name\n0,cat\n1,dog", "'id,name' has none"),
        ("cat\n\ndog", "no name for class 1"),
        ("", "no name for class 0"),
        ('{"0": "cat", "0": "dog"}', "given again"),
        ('{"n01": "cat", "n02": "dog"}', "number"),
        ('{"classes": ["cat", "dog"]}', "number"),
        ('["cat", null]', "not a name"),
        ('// mine\n{"0": "cat", "1": "dog"}', "not valid JSON"),
        ('["cat", "dog"', "not valid JSON"),
    ],
)
def test_doubtful_names_are_refused(text, cause):
    with pytest.raises(ValueError, match=f"names.txt: .*{cause}"):
        names_in(text)


def test_numbers_in_a_config_mean_what_they_say():
    options = settings_in('{\n\t"seed":\t010,\n\t"max_overlap": 1e-1\n}')
    assert (options["seed"], options["max_overlap"]) == (10, 0.1)


@pytest.mark.parametrize(
    "text", ["seed: 1\nseed: 2", '{"seed": 1, "seed": 2}', "max-passes: 9\nmax_passes: 8"]
)
def test_a_setting_given_twice_is_refused(text):
    with pytest.raises(ValueError, match="given again"):
        settings_in(text)

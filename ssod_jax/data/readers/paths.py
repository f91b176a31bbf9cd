"""What a path says. Paths here are strings, since a Path for each of COCO's files would cost seconds."""

import os
import re
import unicodedata
from functools import lru_cache

from ssod_jax.io.images import IMAGE_SUFFIXES

_WORDS = r"train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?"
_AFFIX = (
    r"(?:(?:data|sub)?sets?|data|images?|imgs?|pics|photos|frames|labels?|ann(?:o|ot|otation)?s?|lists?|files?|splits?"
    r"|ids|dir|path|folder)?"
)
PLAIN_WORD = re.compile(rf"(?<![a-z])({_WORDS})(?![a-z])", re.IGNORECASE)
JOINED_WORD = re.compile(rf"(?<![a-z]){_AFFIX}(trainval(?:id(?:ation)?)?|validate|{_WORDS}){_AFFIX}(?![a-z])")
STAND_IN_WORD = re.compile(rf"(?<![a-z]){_AFFIX}(eval(?:uation)?|dev(?![ _-]?\d)|h[eo]ld[ _-]?out){_AFFIX}(?![a-z])")
CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
SPLIT_BY_START = {"trainval": "trainval", "tr": "train", "v": "val", "te": "test", "e": "eval", "d": "dev"}
STAND_INS = {"dev": "val", "eval": "val", "holdout": "test"}
"""Each takes the place of that split if the dataset lacks it, and is otherwise a split of its own."""
TRAINING = ("train", "trainval")


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def name_of(path: str) -> str:
    return path.rpartition(os.sep)[2]


def parts_of(path: str) -> list[str]:
    return path.split(os.sep)  # noqa: PTH206


def is_within(path: str, folder: str) -> bool:
    return f"{path}{os.sep}".startswith(folder + os.sep)


def stem_of(path: str) -> str:
    """macOS stores accents apart from their letters, and label files seldom do."""
    return unicodedata.normalize("NFC", name_of(path).rpartition(".")[0])


def suffix_of(path: str) -> str:
    _, dot, suffix = name_of(path).rpartition(".")
    return dot and dot + suffix.lower()


def written_name(written: str) -> str:
    """The last part of a path as a label file gives it, with either kind of slash."""
    return unicodedata.normalize("NFC", written.replace("\\", "/").rpartition("/")[2])


def image_stem(written: str) -> str:
    """Of an image's name as a label file gives it, with or without its suffix."""
    name = written_name(written)
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in IMAGE_SUFFIXES else name


def _spaced(name: str) -> str:
    return CAMEL_HUMP.sub(" ", name).lower()


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """The split that one name stands for, as in `val2017`, `TrainImages` or `testset`. None if it names several."""
    spaced = _spaced(name)
    words = PLAIN_WORD.findall(name.lower()) or JOINED_WORD.findall(spaced) or STAND_IN_WORD.findall(spaced)
    splits = {next((s for start, s in SPLIT_BY_START.items() if word.startswith(start)), "holdout") for word in words}
    if splits == {"train", "val"}:
        return "trainval"
    return splits.pop() if len(splits) == 1 else None


def without_split(path: str) -> str:
    """The same for paths that differ only in their split, such as `train2017` and `val2017`."""
    return STAND_IN_WORD.sub("*", JOINED_WORD.sub("*", _spaced(path)))

"""Which split each image is in, for every format: by lists, by the labels' own word, by folders, or else by hash."""

import filecmp
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from ssod_jax.data.dataset import SPLITS
from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Labels, Listing
from ssod_jax.data.readers.leftovers import refuse_lost_splits, refuse_unread_splits
from ssod_jax.data.readers.lists import Lists, Members, members
from ssod_jax.data.readers.paths import (
    PLAIN_WORD,
    STAND_INS,
    TRAINING,
    folder_of,
    is_within,
    name_of,
    split_named,
    stem_of,
)
from ssod_jax.data.readers.tree import Tree
from ssod_jax.data.splits import stable_fraction

VAL_SHARE = 0.2
"""Of a dataset that names no splits."""

Placed = list[tuple[str | None, Entry]]


class Splitter:
    def __init__(self, tree: Tree, labels: Labels, findings: Findings) -> None:
        self.tree, self.labels, self.findings = tree, labels, findings
        self.labelled = {entry.image_name: entry for entry in labels.entries}
        self.photographs = [] if labels.all_images_given else tree.photographs(self.labelled)
        self.sources: list[str] = []
        """Where the splits came from, in words."""

    def listing(self, lists: Lists, whole: str | None) -> Listing:
        """`whole` is the split of a folder that is itself one split of a larger dataset."""
        placed = self._by_names()
        listed = {name: self._members(name, lists) for name in lists.places}
        others: dict[str, list[Entry]] = {}
        if lists and (lists.customary or not self._only_repeat(listed, placed)):
            self.sources = [lists.source]
            placed, others = self._by_lists(lists, listed, placed)
        else:
            placed = self._by_image_names(placed)
            self.tree.used.update(path for name in listed if listed[name].images for path in lists.places[name])
        if whole and not any(split for split, _ in placed):
            placed, self.sources = [(whole, entry) for _, entry in placed], ["the folder's own name"]
        by_hash = not any(split for split, _ in placed)
        listing = Listing(self._grouped(self._with_the_rest(placed)), list(self.labels.classes), others)
        if by_hash:
            if list(listing.splits) == ["val"]:
                listing.splits = {"train": listing.splits["val"]}
            listing.hashed = set(listing.entries())
            listing.classes = listing.names()  # Which side a rare class falls on is no mistake of the user's.
            self.sources = ["a hash of the images' names, since the dataset names none"]
        self._add_unlabelled(listing)
        _settle_names(listing)
        listing.task = self.labels.task
        for name, entries in (listing.lists | listing.splits).items():
            if entries and entries[0].coco_id is not None:  # A split without labels takes another's ids.
                ids = self.labels.category_ids
                listing.category_ids[name] = ids.get(entries[0].origin or "") or next(iter(ids.values()))
        return listing

    def _by_names(self) -> Placed:
        """By what the label files say, and by the names of folders."""
        tree, entries = self.tree, self.labels.entries
        placed = [(entry.split, entry) for entry in entries]
        if any(split for split, _ in placed):
            self.sources.append(self.labels.split_source)
        if not self.labels.all_images_given:
            placed = [(s or tree.split_of(e.image_name) or tree.split_of(e.origin or ""), e) for s, e in placed]
            if any(split and not entry.split for split, entry in placed):
                self.sources.append("the folders' names")
        if self.labels.backgrounds:
            folders, named = set(map(folder_of, self.labelled)), {entry.image_name: split for split, entry in placed}
            groups = defaultdict(list)
            for image in self.photographs:
                if (split := named.get(image) or tree.split_of(image)) or folder_of(image) in folders:
                    groups[split].append(image)
            placed = [(split, e) for split, images in groups.items() for e in self._with_backgrounds(images, split)]
        # One folder around everything, such as `MyTrainingData`, makes no split.
        splits = {split for split, _ in placed} | set(map(tree.split_of, self.photographs))
        if splits in ({"train"}, {"trainval"}) and self.photographs:
            first = placed[0][1]
            written = tree.relative(first.image_name) + tree.relative(first.origin or "")
            if not first.split and (splits == {"trainval"} or not PLAIN_WORD.search(written)):
                return [(None, entry) for _, entry in placed]
        return placed

    def _with_backgrounds(self, images: Sequence[str], split: str | None) -> list[Entry]:
        """A missing label file means a background image, unless the whole split has none."""
        origin = self.tree.root if not split or any(image in self.labelled for image in images) else None
        return [self.labelled.get(image) or Entry(stem_of(image), image, origin) for image in images]

    def _by_image_names(self, placed: Placed) -> Placed:
        """As `train_001.jpg` and `test_001.jpg`, where nothing else names splits and most of the images do."""
        if any(split for split, _ in placed) or self.labels.task == "recognition":
            return placed
        sample = [split_named(entry.id) for _, entry in placed[:: max(len(placed) // 1000, 1)]]
        if "train" not in sample or len(set(sample) - {None}) < 2 or 2 * sample.count(None) > len(sample):
            return placed
        self.sources = ["the images' names"]
        return [(split_named(entry.id), entry) for _, entry in placed]

    def _members(self, name: str, lists: Lists) -> Members:
        """A folder gives up what lies in another split's folder within it. A label file stands for its images."""
        places, tables = lists.places[name], set(self.labels.files).intersection(lists.places[name])
        found = members(self.tree, [p for p in places if p not in tables], self.photographs, self.labelled)
        inner = [p for ps in lists.places.values() for p in ps if p not in places and name != "trainval"]
        inner = [path for path in inner if any(is_within(path, place) for place in places)]
        images = [image for image in found.images if not any(is_within(image, folder) for folder in inner)]
        return found._replace(images=images + [e.image_name for e in self.labels.entries if e.origin in tables])

    def _only_repeat(self, listed: Mapping[str, Members], placed: Placed) -> bool:
        """Whether the lists put no image in another split than its label file or its folder does."""
        named = {entry.image_name: split for split, entry in placed}
        for name, (images, _) in listed.items():
            found = {named.get(image) or self.tree.split_of(image) for image in images}
            if not found <= ({*TRAINING, "val"} if name == "trainval" else {name}):
                return False
        return any(named.values())

    def _by_lists(
        self, lists: Lists, listed: dict[str, Members], named: Placed
    ) -> tuple[Placed, dict[str, list[Entry]]]:
        """The splits, and the other lists."""
        self.findings.problems += lists.problems
        self._once_each([entry for entry in self.labels.entries if entry.split != "trainval"])
        files = [place for places in lists.places.values() for place in places]
        self.tree.used.update(files, lists.others.values())
        trains = not listed.keys().isdisjoint(TRAINING)
        others = {name: members(self.tree, [path], (), self.labelled) for name, path in lists.others.items()}
        if "train" in listed and "trainval" in listed:
            others["trainval"] = listed.pop("trainval")
        placed: Placed = []
        for split, (images, faults) in listed.items():
            if not images and (not faults or (split == "test" and trains)):
                lists.absent.append(split)
            else:
                placed += [(split, entry) for entry in self._entries(split, lists.places[split][0], images, faults)]
        if lists.absent:
            self.findings.notes["splits that are named but absent"] += lists.absent
        taken, rest = {image for images, _ in listed.values() for image in images}, []
        for other, entry in named:
            if entry.image_name in taken:
                continue
            if not lists.complete and other not in listed and (other or not trains):
                placed.append((other, entry))
                self.sources[1:] = ["the names of folders and files"] if other else self.sources[1:]
            elif entry.image_name in self.labelled:
                rest.append(entry)
        if rest:  # They may be what a list that matches nothing was meant to name.
            self.findings.problems += [fault for split in lists.absent if split in listed for fault in listed[split][1]]
            self._leave_out(rest, (*SPLITS, *listed) if lists.complete else listed)
        by_image, kept = self.labelled | {entry.image_name: entry for _, entry in placed if entry.origin}, {}
        for name, (images, faults) in others.items():
            if faults or not all(map(by_image.__contains__, images)):
                self.findings.notes["lists left out, since they name images without labels"].append(name)
            else:
                kept[name] = [by_image[image] for image in images]
        return placed, kept

    def _entries(self, split: str, place: str, images: Sequence[str], faults: Sequence[str]) -> list[Entry]:
        if self.labels.backgrounds:
            self.findings.problems += faults
            return self._with_backgrounds(images, split)
        # A label file that could not be read has been named already.
        broken = set(map(stem_of, self.labels.files)) if self.findings.problems else ()
        missing = [image for image in images if image not in self.labelled and stem_of(image) not in broken]
        if images and (missing or faults) and (split == "test" or len(missing) == len(images)):
            # VOC2012 test has labels for some images, but only of people, for another task.
            self.findings.notes["splits that lack labels, and cannot be scored"].append(split)
            return [Entry(stem_of(image), image, None) for image in images]
        self.findings.problems += [*faults, *(f"{place} lists {stem_of(i)!r}, which has no labels." for i in missing)]
        return [self.labelled[image] for image in images if image in self.labelled]

    def _with_the_rest(self, placed: Placed) -> list[tuple[str, Entry]]:
        """Decides about the entries that are in no split."""
        splits, rest = {split for split, _ in placed if split}, [entry for split, entry in placed if not split]
        # Beside a training split and a held-out one, the rest could be either.
        if rest and len(splits) > 1 and not splits.isdisjoint(TRAINING):
            self._leave_out(rest, splits)
            return [(split, entry) for split, entry in placed if split]
        if rest:
            refuse_unread_splits(self.tree, self.labels, rest, self.findings, trains=not splits.isdisjoint(TRAINING))
        if rest and splits:
            self.findings.notes["labelled images in no split, used for training"] += [entry.id for entry in rest]
        if splits:
            return [(split or "train", entry) for split, entry in placed]
        return [("val" if stable_fraction(e.group or e.id, "split") < VAL_SHARE else "train", e) for e in rest]

    def _leave_out(self, entries: Sequence[Entry], splits: Container[str]) -> None:
        self.findings.notes["labelled images in no split, left out"] += [name_of(e.image_name) for e in entries]
        refuse_lost_splits(self.tree, self.labels, splits, self.findings)

    def _grouped(self, placed: Sequence[tuple[str, Entry]]) -> dict[str, list[Entry]]:
        splits = defaultdict(list)
        for split, entry in placed:
            splits[split].append(entry)
        for split, entries in splits.items():
            bare = [entry.id for entry in entries if entry.origin == self.tree.root]
            if 2 * len(bare) > len(entries):
                self.findings.notes[f"most images of {split} have no label file, and are taken as background"] += bare
        return {name: self._once_each(entries) for name, entries in splits.items()}

    def _once_each(self, entries: Sequence[Entry]) -> list[Entry]:
        firsts: dict[str, Entry] = {}
        for entry in entries:
            if (first := firsts.setdefault(entry.image_name, entry)) is not entry:
                twice = f"{entry.image_name} is labelled twice: in {first.origin} and {entry.origin}."
                self.findings.problems.append(twice)
        return list(firsts.values())

    def _add_unlabelled(self, listing: Listing) -> None:
        """Images that no label mentions form a split if their folder names a new one, and are otherwise left out."""
        if self.tree.only:
            return
        used, named = {entry.image_name for entry in listing.entries()} | self.labelled.keys(), set(listing.splits)
        for path in (path for path in self.photographs if path not in used and is_within(path, self.tree.root)):
            if (split := self.tree.split_of(path)) and split not in {*named, *TRAINING} and not self.labels.backgrounds:
                listing.splits.setdefault(split, []).append(Entry(stem_of(path), path, None))
            else:
                self.findings.notes["images without labels, left out"].append(name_of(path))


def _settle_names(listing: Listing) -> None:
    """Stand-ins such as `dev` take the usual names where those are free, and `trainval` becomes a list."""
    splits = listing.splits
    for name, usual in STAND_INS.items():
        if name in splits and usual not in splits:
            splits[usual] = splits.pop(name)
    if "trainval" in splits:
        known = {entry.image_name: entry for name in SPLITS[:2] for entry in splits.get(name, ())}
        both = listing.lists["trainval"] = [known.get(entry.image_name, entry) for entry in splits.pop("trainval")]
        val = {entry.id: entry.image_name for entry in splits.get("val", ())}
        if "train" not in splits:
            outside = (entry for entry in both if entry.image_name not in known)
            splits["train"] = [e for e in outside if e.id not in val or not filecmp.cmp(e.image_name, val[e.id], False)]

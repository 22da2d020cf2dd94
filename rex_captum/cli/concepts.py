"""Groups the sets of an output folder."""

from collections import defaultdict

from rex_captum.concepts import (
    FEWEST_IMAGES,
    PER_CLASS,
    Concepts,
    Looks,
    by_class,
    group_classes,
    with_mistakes,
)

from .results import Results

MOST_CLASSES = 20
OVER_BUDGET = f"only the {MOST_CLASSES} commonest classes are grouped. Use group_concepts in Python"


def update_concepts(results: Results, looks: Looks) -> Concepts:
    """Those of the folder's sets as they are now. A member's image is known by its name."""
    folder = results.folder
    if results.is_outdated or (folder.concepts.exists() and not results.has_changed):
        return Concepts()
    keys, is_mistake = defaultdict(list), {}
    for result in sorted(results.by_key.values(), key=lambda result: result.digest):
        for key, row in zip(result.keys, result.rows, strict=True):
            keys[row["label"]].append(key)
            is_mistake[key] = row["true_label"] not in ("", row["label"])
    enough = [label for label in keys if len(keys[label]) >= FEWEST_IMAGES]
    enough.sort(key=lambda label: (-len(keys[label]), str(label)))
    chosen = (
        with_mistakes(keys[x], is_mistake.__getitem__, PER_CLASS) for x in enough[:MOST_CLASSES]
    )
    classes = (x for some in chosen for x in by_class((None, folder.load_set(key)) for key in some))
    concepts = group_classes(classes, looks, None, results.photos.model.device)
    if left_out := enough[MOST_CLASSES:]:
        concepts.left_out[OVER_BUDGET] = list(map(str, left_out))
    folder.save_concepts(concepts)
    return concepts

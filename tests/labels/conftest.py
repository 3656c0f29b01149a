import pytest

from framestore.labels import files
from framestore.labels.assign import Labelling, LabelOptions, assign


@pytest.fixture
def label(tmp_path, monkeypatch):
    """Write the files, and give each key's (class, split). `label.found` is the whole result."""
    monkeypatch.chdir(tmp_path)

    def labelled(contents, keys, classes=None, specs=None, *, add=False, onto=None, **options):
        contents = contents if isinstance(contents, dict) else {"labels.txt": contents}
        for name, content in (contents | {"classes": classes or ""}).items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        build = {n: options.pop(n) for n in ("best_copy", "empty_folders") if n in options}
        options["added" if add else "files"] = files.expand(specs or list(contents))
        store = ({}, [], Labelling())
        if onto:
            stored = {key: row for key, row in onto.of.items() if key not in onto.spare}
            store = stored, onto.classes, onto.labelling
        options = LabelOptions(class_file=classes and tmp_path / "classes", **options)
        labelled.found = found = assign(keys, options, *store, **build)
        names = dict(enumerate(found.classes))
        return [(names.get(found.of[key]["label"]), found.of[key]["split"]) for key in keys]

    return labelled

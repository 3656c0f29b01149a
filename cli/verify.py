import typer

from .options import Json, Store


def verify(store: Store, as_json: Json = False) -> None:
    """Check every video against its checksum.

    Example: framestore verify videos.store
    """
    import json
    from dataclasses import asdict

    from framestore.reports import verify as checking
    from framestore.store.framestore import FrameStore

    snapshot = FrameStore(store).selection.snapshot
    verdict = checking.verify(snapshot)
    lines = verdict.lines(snapshot.storage.remedy)
    print(json.dumps(asdict(verdict), indent=2) if as_json else "\n".join(lines))
    raise typer.Exit(1 if verdict.damaged else 0)

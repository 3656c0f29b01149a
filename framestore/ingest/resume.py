"""What a command does about the unfinished build that it finds in the store's folder."""

from collections.abc import Set
from posixpath import dirname
from typing import NoReturn

from framestore.common import progress, text
from framestore.errors import BuildError
from framestore.format import layout
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.ingest import options
from framestore.ingest.inventory import Inventory
from framestore.ingest.options import Command
from framestore.ingest.workspace import Workspace
from framestore.sources.globs import Globs


def take_up(
    typed: Command, defaults: Settings, workspace: Workspace, quiet: bool
) -> tuple[Command, Settings, list[Row]]:
    """The command to run, its settings, and the rows that are finished with those."""
    killed, finished, committed = workspace.journal.command, workspace.finished, workspace.committed
    stored = committed.manifest.settings if committed else next(iter(finished), None)
    if not typed.overwrite:
        # A journal of version 0.1 has no command, and names only its label flags.
        if committed and ((killed and killed.overwrite) or finished.keys() - {stored}):
            refuse("It replaces the store, so it needs --overwrite again.", workspace)
        lacking = [flag for flag in workspace.journal.label_flags if flag not in typed.words()]
        if finished and lacking:
            refuse(f"It was started with {' and '.join(lacking)}, and needs that again.", workspace)
    command = typed
    if killed and _continues(typed, killed, bool(finished)):
        command = typed.filled_from(killed)
        if command != typed:
            progress.say(quiet, f"note: Going on as: {command.line(workspace.root)}")
    settings = options.settle(command, None if command.overwrite else stored, defaults)
    return command, settings, finished.get(settings, [])


def _continues(typed: Command, killed: Command, has_finished_shards: bool) -> bool:
    """Whether the options that were left out are the killed command's."""
    if typed.overwrite:  # With options of its own, it says all that it wants.
        return killed.overwrite and not typed.given() and typed.shares_source(killed)
    # A command that was stopped at once, and then corrected, leaves nothing to go on from.
    ours, theirs = typed.absolute().given(), killed.given()
    agrees = all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())
    return has_finished_shards or (agrees and typed.shares_source(killed))


def protect(finished: list[Row], videos: Inventory, command: Command, workspace: Workspace) -> None:
    """Refuse to go on without its videos, unless it is plain that they are no longer wanted."""
    killed = workspace.journal.command or command.absolute()
    moved = killed.source != command.absolute().source
    if command.overwrite and (moved or killed.choice != command.choice):
        return
    # --strict asks for a damaged video to be removed.
    keys = {row["key"] for row in finished if not row["warning"]}
    videos.examine(sorted(keys))
    # In the same SOURCE, a video that has changed is simply decoded again.
    found = videos.new.keys() if moved else videos.sources.keys() - videos.failed.keys()
    _require("It has decoded", keys, found, videos, command, workspace)
    if keys and killed.choice == command.choice:
        # To commit without them would also forget the options that they are to be built with.
        awaited = {*workspace.journal.to_decode} - {row["key"] for row in finished}
        present = videos.sources.keys() | keys
        _require("It has yet to decode", awaited | keys, present, videos, command, workspace)


def _require(
    state: str,
    keys: set[str],
    found: Set[str],
    videos: Inventory,
    command: Command,
    workspace: Workspace,
) -> None:
    globs, prefix = Globs(exclude=command.exclude), command.prefix or ""
    lost = sorted(key for key in keys - found if not globs.leaves_out(key.removeprefix(prefix)))
    # A few files that are gone from among others were deleted. More may be a missing mount.
    folders = set(map(dirname, videos.sources)) if lost else ()
    deleted = all(key not in videos.sources and dirname(key) in folders for key in lost)
    if lost and not (deleted and 2 * len(lost) < len(keys)):
        refuse(
            f"{state} {text.count(len(lost), 'video')} that this one cannot find, such as "
            f"{lost[0]!r}. Put them back, or --exclude them.",
            workspace,
        )


def drop_unused(videos: Inventory, workspace: Workspace, quiet: bool) -> None:
    """Delete the unfinished shards that hold nothing for this build."""
    rows = [row for rows in workspace.finished.values() for row in rows]
    if dropped := sorted({row["key"] for row in rows} - videos.new.keys()):
        progress.say(
            quiet,
            f"note: Dropping {text.count(len(dropped), 'video')} that the unfinished build had "
            f"decoded, as the files or the options have changed: {text.some(dropped, 3)}",
        )
    workspace.begin(keep={row["shard"] for row in videos.new.values()})


def refuse(why: str, workspace: Workspace) -> NoReturn:
    killed, root = workspace.journal.command, workspace.root
    again = f": {killed.line(root)}" if killed else " its command again"
    leftover = root / layout.JOURNAL if workspace.committed else root
    raise BuildError(
        f"{text.quoted(root)} has an unfinished build. {why}\n"
        f"To give it up, delete {text.quoted(leftover)}. To finish it, run{again}"
    )

"""What a command does about the unfinished build that it finds in the store's folder."""

from collections.abc import Set
from posixpath import dirname

from framestore.common import progress, text
from framestore.format.index import Row
from framestore.ingest.options import BuildOptions
from framestore.ingest.plan import BuildPlan, State
from framestore.ingest.workspace import Workspace
from framestore.sources.globs import Globs


def continue_from(typed: BuildOptions, workspace: Workspace) -> BuildOptions:
    """The command to run."""
    killed, finished, committed = workspace.journal.command, workspace.finished, workspace.committed
    if not typed.overwrite:
        # A journal of version 0.1 has no command, and names only its label flags.
        if committed and ((killed and killed.overwrite) or finished.keys() - {workspace.settings}):
            workspace.refuse("It replaces the whole store, so it needs --overwrite again.")
        lacking = [flag for flag in workspace.journal.label_flags if flag not in typed.words()]
        if finished and lacking:
            workspace.refuse(f"It was started with {' and '.join(lacking)}, and needs that again.")
    command = typed
    if killed and _continues(typed, killed, bool(finished)):
        command = typed.filled_from(killed)
        if command != typed:
            progress.say(typed.quiet, f"note: Going on as: {command.line(workspace.root)}")
    return command


def _continues(typed: BuildOptions, killed: BuildOptions, has_finished_shards: bool) -> bool:
    """Whether the options that were left out are the killed command's."""
    if typed.overwrite:  # With options of its own, it says all that it wants.
        return killed.overwrite and not typed.given() and typed.shares_source(killed)
    # A command that was stopped at once, and then corrected, leaves nothing to go on from.
    ours, theirs = typed.absolute().given(), killed.given()
    agrees = all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())
    return has_finished_shards or (agrees and typed.shares_source(killed))


def protect(
    finished: list[Row], plan: BuildPlan, command: BuildOptions, workspace: Workspace
) -> None:
    """Refuse to go on without its videos, unless it is plain that they are no longer wanted."""
    killed = workspace.journal.command or command.absolute()
    moved = killed.source != command.absolute().source
    if command.overwrite and (moved or killed.key_filter != command.key_filter):
        return
    # --strict asks for a damaged video to be removed.
    keys = {row["key"] for row in finished if not row["warning"]}
    plan.examine(sorted(keys))
    # In the same SOURCE, a video that has changed is simply decoded again.
    if moved:
        found = set(plan.in_state(State.DECODED))
    else:
        found = plan.videos.keys() - plan.in_state(State.FAILED).keys()
    _require("It has decoded", keys, found, plan, command, workspace)
    if keys and killed.key_filter == command.key_filter:
        # To commit without them would also forget the options that they are to be built with.
        awaited = {*workspace.journal.to_decode} - {row["key"] for row in finished}
        present = plan.sources().keys() | keys
        _require("It has yet to decode", awaited | keys, present, plan, command, workspace)


def _require(
    state: str,
    keys: set[str],
    found: Set[str],
    plan: BuildPlan,
    command: BuildOptions,
    workspace: Workspace,
) -> None:
    globs, prefix = Globs(exclude=command.exclude), command.prefix or ""
    lost = sorted(key for key in keys - found if not globs.leaves_out(key.removeprefix(prefix)))
    # A few files that are gone from among others were deleted. More may be a missing mount.
    sources = plan.sources()
    folders = set(map(dirname, sources))
    deleted = all(key not in sources and dirname(key) in folders for key in lost)
    if lost and not (deleted and 2 * len(lost) < len(keys)):
        workspace.refuse(
            f"{state} {text.count(len(lost), 'video')} that this one cannot find, such as "
            f"{lost[0]!r}. Put them back, or --exclude them."
        )


def drop_unused(plan: BuildPlan, workspace: Workspace, quiet: bool) -> None:
    """Delete the unfinished shards that hold nothing for this build."""
    rows = [row for rows in workspace.finished.values() for row in rows]
    if dropped := sorted({row["key"] for row in rows} - plan.in_state(State.DECODED).keys()):
        progress.say(
            quiet,
            f"note: Dropping {text.count(len(dropped), 'video')} that the unfinished build had "
            f"decoded, as the files or the options have changed: {text.some(dropped, 3)}",
        )
    workspace.begin(keep={row["shard"] for row in plan.rows()})

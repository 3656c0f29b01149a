"""Why a build is refused once it has looked at its videos."""

from collections.abc import Set
from posixpath import dirname

from framestore.common import progress, text
from framestore.common.text import problem_lines
from framestore.errors import BuildError, InputError
from framestore.format.index import Row, not_removed
from framestore.format.manifest import Settings
from framestore.ingest.lerobot_meta import with_other_tasks
from framestore.ingest.options import BuildOptions
from framestore.ingest.packing import Job
from framestore.ingest.plan import BuildPlan
from framestore.ingest.transaction import Transaction
from framestore.ingest.workspace import Workspace
from framestore.labels.assign import Labels
from framestore.sources.found import Found
from framestore.sources.globs import Globs


def check_only_adds(
    changed_sidecars: set[str],
    plan: BuildPlan,
    transaction: Transaction,
    found: Found,
    options: BuildOptions,
) -> None:
    refused = set() if options.replace else plan.changed | changed_sidecars
    if found.tasks and transaction.before:
        # An episode that could be read was compared with its tasks. No other can be replaced.
        episodes = f"{options.prefix or ''}episode_"
        keys = [key for key in transaction.table["key"].to_pylist() if key.startswith(episodes)]
        unread = [key for key in keys if key in plan.failed or key not in plan.videos]
        refused |= with_other_tasks(transaction.before, unread, found.tasks)
    if refused:
        raise BuildError(
            f"A build only adds, and SOURCE has other frames or values for "
            f"{text.count(len(refused), 'stored video')}: "
            f"{text.some(map(repr, sorted(refused)), 10)}.\n{found.if_changed}"
        )


def check_resume(
    finished: list[Row],
    present: set[str],
    plan: BuildPlan,
    options: BuildOptions,
    workspace: Workspace,
) -> None:
    """Go on without an unfinished build's videos only if it is plain that they are not wanted."""

    def require(keys: set[str], found: Set[str], state: str) -> None:
        globs, prefix = Globs(exclude=options.exclude), options.prefix or ""
        lost = sorted(key for key in keys - found if not globs.leaves_out(key.removeprefix(prefix)))
        # A few files that are gone from among others were deleted. More may be a missing mount.
        folders = set(map(dirname, present))
        deleted = all(key not in present and dirname(key) in folders for key in lost)
        if lost and not (deleted and 2 * len(lost) < len(keys)):
            workspace.refuse(
                f"It has {state} {text.count(len(lost), 'video')} that this one cannot find, such "
                f"as {lost[0]!r}. Put them back, or --exclude them."
            )

    killed = workspace.journal.command or options.absolute()
    moved = killed.source != options.absolute().source
    has_same_keys = killed.key_filter == options.key_filter
    done = {row["key"] for row in finished if not row["warning"]}  # --strict wants those removed.
    if not done or (options.overwrite and (moved or not has_same_keys)):
        return
    # In the same SOURCE, a video that has changed is simply decoded again.
    require(done, present - plan.failed.keys() - set(plan.jobs if moved else ()), "decoded")
    if has_same_keys:  # To commit without them would also forget the options to build them with.
        awaited = set(workspace.journal.to_decode) - {row["key"] for row in finished}
        require(awaited | done, present | done, "yet to decode")


def check_cameras_stay(jobs: list[Job], options: BuildOptions, settings: Settings) -> None:
    """Only --cameras in this very command may leave out a stored video's camera."""
    for job in () if options.cameras else jobs:
        if job.info.left_out:
            raise BuildError(
                f"The store was built with --cameras {settings.cameras}, so {job.key!r} would lose "
                f"its camera {job.info.left_out[0]!r}.\nPass that option again to leave it out, "
                "or merge both into a new store."
            )


def check_labels_stay(labels: Labels, plan: BuildPlan, transaction: Transaction) -> None:
    """A label file that comes with new videos, and lists no stored one, was meant to add."""
    table = transaction.table
    held = table["key"].filter(table["label"].is_valid()).to_pylist()
    if not held and labels.unlisted.issuperset(table["key"].to_pylist()):
        in_splits = table["key"].filter(table["split"].is_valid()).to_pylist()
        held = [key for key in in_splits if labels.by_key[key]["split"] is None]
    adds_videos = not all(map(plan.is_stored, [*plan.jobs, *plan.decoded]))
    if held and adds_videos and labels.unlisted.issuperset(held):
        raise InputError(
            f"--labels replaces all labels and splits, and lists none of the store's "
            f"{text.count(len(held), 'labelled video')}.\nUse --add-labels to keep theirs, or "
            "pass the earlier label files too."
        )


def check_problems(plan: BuildPlan, transaction: Transaction, options: BuildOptions) -> None:
    """Refuse to go on if the problems so far decide the build."""
    failed, warned = plan.failures(), []
    has_jobs = bool(plan.jobs)
    if not has_jobs:  # Until then, a video with a warning may be about to be decoded again.
        warned = [
            problem
            for problem in plan.warnings(not_removed(transaction.table))
            if problem["key"] in plan.videos or problem["key"] in plan.partly_listed
        ]
    if not (len(transaction.table) or plan.rows() or has_jobs):
        what, fix = "No video could be stored", "Check SOURCE."
    elif options.strict and (failed or warned):
        what = "--strict stopped the build"
        fix = "Mend or remove it, or build without --strict; finished shards are kept."
    else:
        return
    problems, more = failed + warned, ""
    if len(problems) > 1:
        progress.say(options.quiet, *problem_lines(failed, warned))
        more = f" (and {len(problems) - 1:,} more)"
    first = f": {problems[0]['key']!r}: {problems[0]['reason']}" if problems else ""
    raise BuildError(f"{what}{text.printable(first)}{more}.\n{fix}")

"""The command that a journal keeps."""

from pathlib import Path

from framestore.ingest.options import BuildOptions


def test_a_resume_that_excludes_more_still_excludes_what_the_killed_command_did():
    killed = BuildOptions(source="videos", size="64", exclude=["*_preview.mp4"])
    resumed = BuildOptions(source="videos", exclude=["gone/*"]).filled_from(killed)
    assert (resumed.size, resumed.exclude) == ("64", ["*_preview.mp4", "gone/*"])


def test_no_command_line_is_offered_for_a_selection_since_it_would_copy_the_whole_store():
    line = BuildOptions(source="all.store", size="64", is_selection=True).line(Path("part.store"))
    assert line == "fs.build with the same selection of 'all.store' --size 64"

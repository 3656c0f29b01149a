"""What the package exports, and what each part of it may import."""

import cards
import framestore as fs


def test_only_the_designed_names_are_exported():
    names = """AspectCrop Augment BucketSampler BuildError BuildReport CenterCrop ClipDataset
        DataIter EpochSampler FrameStore FrameStoreError FrameStoreWarning InputError Loader
        OptionError RandomCrop RandomResizedCrop StepDataset StoreError StripeDataset ThreeCrop
        Video VideoDataset VideoDecoder VideoReader Writer __version__ build collate remove
        update"""
    assert sorted(fs.__all__) == names.split()
    assert all(getattr(fs, name).__doc__ for name in fs.__all__)


def imports_after_each(jobs, *arguments):
    """Run lines of code in one new process. Returns the modules that are loaded after each."""
    program = [
        "import sys, framestore as fs",
        "from framestore_cli.main import app",
        "store, videos, out = sys.argv[1:]",
        "def run(*words): app(list(words), standalone_mode=False)",
    ]
    for job in jobs:
        program += [job, "print('imported:', *sys.modules)"]
    lines = cards.python("\n".join(program), *arguments).splitlines()
    imported = [set(line.split()) for line in lines if line.startswith("imported:")]
    assert all("framestore" in modules for modules in imported)
    return dict(zip(jobs, imported, strict=True))


def test_each_job_imports_only_what_it_needs(built, codec, videos, out):
    av = "" if codec == "h264" else "av"  # H.264 needs it for pixels, but not for checksums.
    # Imports add up, so the jobs that need the fewest come first.
    unwanted = {
        "run('--help')": "numpy pyarrow rich",
        "run('verify', store)": "av torch",
        "fs.FrameStore(store)[0][:]": f"{av} ffmpeg fsspec imageio_ffmpeg torch zarr",
        "run('inspect', store, '--stats', '--stripes=2')": f"{av} torch",
        "run('preview', store, out + '.png')": f"{av} torch",
        "run('build', videos + '/c', out)": "torch zarr",
    }
    for job, imported in imports_after_each(unwanted, built, videos, out).items():
        assert not imported & set(unwanted[job].split()), job


def test_a_dataset_imports_neither_ffmpeg_nor_zarr(videos, out):
    cards.build(videos / "c", out)
    job = "fs.ClipDataset(fs.FrameStore(store), 2)[0]"
    imported = imports_after_each([job], out, videos, out)[job]
    assert "torch" in imported
    assert not imported & {"av", "ffmpeg", "imageio_ffmpeg", "zarr"}


def test_without_torch_a_dataset_names_the_extra():
    program = """if True:
        import sys, framestore as fs
        sys.modules["torch"] = None
        try:
            fs.StripeDataset
        except ImportError as error:
            print(isinstance(error, fs.FrameStoreError), error)"""
    assert cards.python(program).startswith("True framestore.StripeDataset needs the 'torch' extra")

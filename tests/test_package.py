"""What the package exports, and what each part of it may import."""

import pytest

import cards
import framestore as fs


def test_only_the_designed_names_are_exported():
    names = """AspectCrop BucketSampler BuildError BuildReport CenterCrop ClipDataset DataIter
        EpochSampler FrameStore FrameStoreError FrameStoreWarning InputError Loader OptionError
        RandomCrop RandomResizedCrop StoreError StripeDataset ThreeCrop Video VideoDataset Writer
        __version__ build collate"""
    assert sorted(fs.__all__) == names.split()
    assert all(getattr(fs, name).__doc__ for name in fs.__all__)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("fs.FrameStore(store)[0][:]", "av ffmpeg fsspec imageio_ffmpeg torch zarr"),
        ("fs.ClipDataset(fs.FrameStore(store), 2)[0]", "av ffmpeg imageio_ffmpeg zarr"),
        ("app(['build', videos, out], standalone_mode=False)", "torch zarr"),
        ("app(['inspect', store, '--stats', '--stripes=2'], standalone_mode=False)", "av torch"),
        ("app(['verify', store], standalone_mode=False)", "av torch"),
        ("app(['preview', store, out + '.png'], standalone_mode=False)", "av torch"),
        ("app(['--help'], standalone_mode=False)", "numpy pyarrow rich"),
    ],
)
def test_each_job_imports_only_what_it_needs(code, unwanted, built, codec, videos, out):
    program = f"""if True:
        import sys, framestore as fs
        from framestore_cli.main import app
        store, videos, out = sys.argv[1:]
        {code}
        print("imported:", *sys.modules)"""
    imported = cards.python(program, built, videos, out).splitlines()[-1].split()
    assert "framestore" in imported
    needed = {"av"} if codec == "h264" and "verify" not in code else set()  # For its pixels.
    assert not set(imported) & (set(unwanted.split()) - needed)


def test_without_torch_a_dataset_names_the_extra():
    program = """if True:
        import sys, framestore as fs
        sys.modules["torch"] = None
        try:
            fs.StripeDataset
        except ImportError as error:
            print(isinstance(error, fs.FrameStoreError), error)"""
    assert cards.python(program).startswith("True framestore.StripeDataset needs the 'torch' extra")

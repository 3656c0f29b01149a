"""A store at a URL as the SOURCE of a build."""

import pytest

import cards
import framestore as fs


def test_it_is_copied_and_resized_and_its_secrets_stay_out(web, built, store, out):
    url = web.url_of(built).replace("://", "://me:PASSWORD@")
    web.fail(500)
    with pytest.raises(fs.StoreError, match="Cannot read") as caught:
        fs.build(url, out, quiet=True)
    journal = (out / "unfinished-build.json").read_text()
    assert web.url_of(built) in journal and "PASSWORD" not in f"{journal}{caught.value}"
    web.fail(None)
    fs.build(url, out, quiet=True)
    assert fs.FrameStore(out).table.drop_columns("shard") == store.table.drop_columns("shard")
    assert not any(b"PASSWORD" in p.read_bytes() for p in out.rglob("*") if p.is_file())
    part = web.open(built)[4:]
    [small] = cards.build(part, out.with_name("small"), size=32)
    assert cards.numbers(small[:]) == cards.numbers(store[4][:])

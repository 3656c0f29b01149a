"""What a notebook shows of a store and of a video."""

import base64
from html.parser import HTMLParser

import simplejpeg

import cards

MARKUP = '<script>alert("$x$")</script>&amp;'


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text, self.pictures = set(), [], []
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            data = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self.pictures.append(simplejpeg.decode_jpeg(data))

    def handle_data(self, data):
        self.text.append(data)


def test_a_store_shows_the_summary_of_its_selection(store):
    text = Page(store[1:4]).text
    rows = dict(zip(text[1::2], text[2::2]))
    assert (rows["videos"], rows["frames"], rows["duration"]) == ("3", "87", "8.7 s")
    assert (rows["classes"], rows["frame sizes"]) == ("2: a (1 video), b (2)", "96×64 (3 videos)")
    assert Page(store[:0]).text[1:3] == ["videos", "0"]


def test_a_video_shows_a_strip_from_its_first_frame_to_its_last(store):
    pictures = Page(store.segments(["a/0.mp4"], [10], [25], [99])[0]).pictures
    assert cards.numbers(pictures) == list(range(10, 25, 2))
    assert abs(cards.quadrants(pictures[0]) - cards.QUADRANTS).max() < 12


def test_users_text_stays_text(tmp_path):
    cards.video(tmp_path / "videos/<i>/<u>.mp4", 2)
    store = cards.build(tmp_path / "videos", tmp_path / "<s>")
    events = store.annotate([{"video": "<u>", MARKUP: [MARKUP]}], label=MARKUP)
    for shown in (store, store[0], events, events[0]):
        assert not Page(shown).tags & {"script", "i", "u", "s"}
    assert {"<i>/<u>.mp4", MARKUP} <= set(Page(events[0]).text)

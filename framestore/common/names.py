"""Names: the extensions of videos, images and sounds, and digests that stand for values."""

import json

import xxhash

_USUAL = """
    .264 .265 .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .h264 .h265 .hevc .insv .ivf .m1v .m2t
    .m2ts .m2v .m4v .mj2 .mjp2 .mjpeg .mjpg .mkv .mov .mp4 .mpe .mpeg .mpg .mts .mxf .nut .ogv .qt
    .rm .rmvb .ts .vob .webm .wmv .y4m
"""
USUAL = frozenset(_USUAL.split())
# Previews and cameras' proxies lie beside the real videos, so a build takes them only on request.
EXTENSIONS = USUAL | {".gif", ".lrv"}
IMAGES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
SOUNDS = frozenset({".aac", ".flac", ".m4a", ".mka", ".mp3", ".oga", ".ogg", ".opus", ".wav"})
_JSON = json.JSONEncoder(sort_keys=True)  # json.dumps would make one for each call.


def extension(path: str) -> str:
    """In lower case and with its dot, or "" if the last part of `path` has none."""
    _, dot, ending = path.rpartition(".")
    return "" if not dot or "/" in ending else dot + ending.lower()


def is_video_name(name: str) -> bool:
    return extension(name) in EXTENSIONS


def digest(value: object) -> str:
    """24 hexadecimal digits that stand for bytes, or for anything that JSON can hold."""
    data = value if isinstance(value, bytes) else _JSON.encode(value).encode()
    return xxhash.xxh3_128_hexdigest(data)[:24]

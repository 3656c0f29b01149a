"""The endings by which a file name is taken for a video's."""

_EXTENSIONS = """
    .264 .265 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .h264 .h265 .hevc .ivf .m1v .m2t .m2ts .m2v
    .m4v .mkv .mov .mp4 .mpe .mpeg .mpg .mts .mxf .nut .ogv .qt .rm .rmvb .ts .vob .webm .wmv .y4m
"""
EXTENSIONS = frozenset(_EXTENSIONS.split())


def is_video_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in EXTENSIONS

"""What a video's colour tags say, and the filters that scale it to RGB by them.

Tags are numbered as in ITU-T H.273, and as PyAV gives them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

UNTAGGED = 2  # For a matrix, primaries or a transfer.
UNTAGGED_RANGE, LIMITED, FULL = range(3)

# The scaler's default way to RGB is up to three levels too dark. Going through planar RGB with
# full chroma is as exact as `accurate_rnd`, at half its cost. `sws_dither` changes no pixel here:
# it only rules out the inexact shortcut that is taken when nothing is resized.
_EXACT = "flags=bicubic+full_chroma_int:sws_dither=ed"
_RESERVED_MATRIX, _ICTCP = 3, 14
_SCALER_MATRICES = {1, 4, 5, 6, 7, 9}
_ZSCALE_MATRICES = {8: "ycgco", 10: "2020_cl", _ICTCP: "ictcp"}
_DERIVED_MATRICES = {(12, 1): 1, (12, 9): 9, (13, 1): 1, (13, 9): 10}  # By tag and primaries.
_UNKNOWN_MATRICES = {11: "SMPTE ST 2085", 15: "IPT-C2", 16: "YCgCo-Re", 17: "YCgCo-Ro"}
# 203 nits, HDR's reference white, is 1 here. PQ rolls off late, so that it stays near white. HLG
# gives a quarter of its levels to what is brighter, up to 1,000 nits, so it must leave more room.
_HDR = {16: ("smpte2084", "param=0.7"), 18: ("arib-std-b67", "param=0.4:peak=4.93")}
_CLEAR_MATRIX = {  # The decoders of H.264 and HEVC clear a reserved one themselves.
    "libdav1d": "av1_metadata=matrix_coefficients=2",
    "mpeg2video": "mpeg2_metadata=matrix_coefficients=2",
    "prores": "prores_metadata=colorspace=unknown",
    "vp9": "vp9_metadata=color_space=unknown",
}
_EXPAND = "lutyuv=y=(val-4112)*255/219:u=(val-32768)*255/224+32768:v=(val-32768)*255/224+32768"


@dataclass(frozen=True, slots=True)
class Colour:
    """The first frame's tags."""

    matrix: int | None  # None for RGB and grey.
    primaries: int
    transfer: int
    grey: bool
    ranges: tuple[tuple[int, int], ...]  # A frame's number, and the range from it on.

    @property
    def warning(self) -> str | None:
        name = _UNKNOWN_MATRICES.get(self.matrix or 0)
        return name and f"wrong colours: ffmpeg cannot convert its matrix, {name}"

    def input_options(self, codec: str) -> dict[str, str]:
        """ffmpeg refuses a reserved matrix before any filter runs."""
        if self.matrix != _RESERVED_MATRIX:
            return {}
        return {"colorspace:v": "unknown", "bsf:v": _CLEAR_MATRIX.get(codec, "null")}

    def retag(self, limited: str | None) -> str:
        """The first filter, since the scaler refuses tags that it has no use for."""
        tags = "setparams=color_primaries=unknown:color_trc=unknown"
        if self._matrix in _SCALER_MATRICES:
            tags += f":colorspace={self._matrix}" * (self._matrix != self.matrix)
        elif self.matrix not in (None, UNTAGGED):
            tags += ":colorspace=unknown"
        return tags + ":range=pc" * bool(limited)

    def to_rgb(self, width: int, height: int, limited: str | None) -> Iterator[str]:
        """Filters that follow `retag` and end in 8-bit planar RGB of this size."""
        scale = f"scale={width}:{height}:{_EXACT}"
        transfer, roll_off = _HDR.get(self.transfer, ("bt709", None))
        rgb = "gbrp16le" if roll_off else "gbrp"
        if limited:
            yield f"{scale}:out_range=pc,format=yuv444p16le,{_EXPAND}:enable='{limited}'"
        if matrix := _ZSCALE_MATRICES.get(self._matrix):
            yield f"{scale}:out_range=tv,format=yuv444p16le"
            yield f"setparams=color_trc={transfer}:color_primaries=bt2020"
            yield f"zscale=min={matrix}:rin=tv:m=gbr:r=pc:agamma=0,format={rgb}"
        elif roll_off:
            matrix = "auto" if self._matrix in _SCALER_MATRICES else "bt2020"
            yield f"{scale}:in_color_matrix={matrix},format={rgb}"
        else:
            yield f"{scale},format={rgb}"
        if roll_off:
            primaries = "bt709" if self.primaries == 1 else "bt2020"
            yield f"setparams=colorspace=gbr:range=pc:color_primaries={primaries}"
            yield f"zscale=tin={transfer}:t=linear:npl=203:agamma=0,format=gbrpf32le"
            yield f"zscale=p=bt709,tonemap=mobius:{roll_off}:desat=0,zscale=t=bt709,format=gbrp"

    @property
    def _matrix(self) -> int:
        matrix = self.matrix or 0
        if matrix == _ICTCP and self.transfer not in _HDR:  # It has no meaning there.
            return UNTAGGED
        return _DERIVED_MATRICES.get((matrix, self.primaries), matrix)

    def mistaken_for_full(self) -> str | None:
        """If ffmpeg would take limited frames for full ones, an expression that picks them all.

        Given it as `limited`, `retag` calls every frame full, and `to_rgb` expands those itself.
        Once H.264 has had full range, the scaler keeps it, and the decoder also gives it to
        untagged frames just before. Grey is always full to the scaler.
        """
        if self.grey and self.ranges[0][1] == LIMITED:
            return "1"
        changes = {(a, b) for (_, a), (_, b) in pairwise(self.ranges)}
        if not changes & {(FULL, UNTAGGED_RANGE), (FULL, LIMITED), (UNTAGGED_RANGE, FULL)}:
            return None
        return "+".join(
            f"between(n,{start},{stop - 1})"
            for (start, levels), (stop, _) in pairwise([*self.ranges, (1 << 40, FULL)])
            if levels != FULL
        )

"""Video files: all that knows ffmpeg."""

"""mxnet's RecordIO: the framing of a .rec file, the keys of its .idx,
and which records are images."""

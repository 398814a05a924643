"""The kinds of field. Each file says how one kind is recognised, validated, decoded, moved, padded and collated.
A new kind is a new file here; `kind.py` has the interface, `table.py` finds the files, `recognise.py` tells a kind."""

"""Lanes for recurrent models: each place of the batch goes on through a recording.
`segments.py` cuts the recordings, and `plan.py` says what a step reads."""

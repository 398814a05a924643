"""Scenes × views, with a shape that is drawn for each step.
`scenes.py` finds the scenes and draws their views."""

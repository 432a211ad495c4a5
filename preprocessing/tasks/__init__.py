"""Labelled data: GLUE, users' own tasks and BLiMP."""

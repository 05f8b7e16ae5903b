"""Turns tables into graphs, and new rows into a model's inputs.

Each kind of column is a class that recognises its cells, settles their format
and parses them. A :class:`TableSchema` holds one for each column, and is saved
with the model.
"""

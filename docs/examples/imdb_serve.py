"""Scores one new film, which has no edges, with the saved classifier."""

import sys

import pandas as pd

from torch_geometric_cold import ColdStartClassifier

model = ColdStartClassifier.load('genres.pt')
row = dict.fromkeys(model.column_kinds_)  # The other cells are empty.
row |= {'movie_title': sys.argv[1], 'plot_keywords': sys.argv[2]}
film = model.predict_frame(pd.DataFrame([row])).iloc[0]
print(film['prediction'], f"{film.iloc[1:].max():.0%}")

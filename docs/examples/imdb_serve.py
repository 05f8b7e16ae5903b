"""Scores one new film, which has no edges, with the saved classifier."""

import sys

from sentence_transformers import SentenceTransformer

from torch_geometric_cold import ColdStartClassifier

encoder = SentenceTransformer('sentence-transformers/all-MiniLM-L6-v2')
model = ColdStartClassifier.load('genres.pt')
film = model.predict_frame({'x_text': encoder.encode(sys.argv[1:2])}).iloc[0]
print(film['prediction'], f"{film.iloc[1:].max():.0%}")

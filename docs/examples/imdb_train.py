"""From the IMDB table to a saved classifier of films' genres."""

import sys

import pandas as pd
from sentence_transformers import SentenceTransformer

from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.data import from_table
from torch_geometric_cold.evaluation import cold_start_report
from torch_geometric_cold.transforms import ColdStartSplit

films = pd.read_csv(sys.argv[1]).drop_duplicates('movie_imdb_link')
films['genre'] = films['genres'].str.split('|').str[0]
keywords = films['plot_keywords'].fillna('').str.replace('|', ', ')
# The encoder is pretrained and frozen, so it learns nothing from cold films.
encoder = SentenceTransformer('sentence-transformers/all-MiniLM-L6-v2')
text = encoder.encode(
    (films['movie_title'].str.strip() + ': ' + keywords).tolist()
)

data = from_table(
    films,
    {'text': text, 'facts': ['duration', 'budget', 'content_rating']},
    id='movie_imdb_link',
    label='genre',
    time='title_year',
    relations={
        'director': 'director_name',
        'actor': ['actor_1_name', 'actor_2_name', 'actor_3_name'],
    },
)
data = ColdStartSplit(time_attr='time', seed=0)(data)
model = ColdStartClassifier(seed=0).fit(data)
model.save('genres.pt')

report = cold_start_report(model, data)
print(report)
report.plot('report.png')

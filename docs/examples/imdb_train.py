"""From the IMDB table to a saved classifier of films' genres."""

import sys

import pandas as pd

from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.data import from_table
from torch_geometric_cold.evaluation import cold_start_report
from torch_geometric_cold.transforms import ColdStartSplit

TEXT = 'sentence-transformers/all-MiniLM-L6-v2'

films = pd.read_csv(sys.argv[1]).drop_duplicates('movie_imdb_link')
films['genre'] = films['genres'].str.split('|').str[0]
data = from_table(
    films,
    ['movie_title', 'plot_keywords', 'duration', 'budget', 'content_rating'],
    encoders={'movie_title': TEXT, 'plot_keywords': TEXT},
    separator='|',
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

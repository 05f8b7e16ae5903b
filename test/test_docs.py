import re

import pytest

from helpers import ROOT, python

PAGES = {
    path.name: blocks
    for path in [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]
    if (
        blocks := re.findall(
            r'```python\n(.*?)```', path.read_text('utf-8'), re.S
        )
    )
}


@pytest.mark.parametrize('page', PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec('\n'.join(PAGES[page]), {})


def test_the_imdb_guide(real_data, tmp_path):
    pytest.importorskip('sentence_transformers')
    examples = ROOT / 'docs' / 'examples'
    table = real_data / 'IMDB' / 'raw' / 'movie_metadata.csv'
    assert (
        'features only'
        in python(examples / 'imdb_train.py', table, cwd=tmp_path).stdout
    )
    film = 'Red Strike: explosion, commando, martial arts, car chase'
    assert python(
        examples / 'imdb_serve.py', film, cwd=tmp_path
    ).stdout.startswith('Action')

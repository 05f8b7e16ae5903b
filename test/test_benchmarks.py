import json
import math
import runpy
import sys

import pytest

from helpers import ROOT

SCRIPTS = [
    path
    for path in sorted((ROOT / 'benchmark').glob('*.py'))
    if "__name__ == '__main__'" in path.read_text('utf-8')
]


def rows(folder):
    text = next(folder.glob('*.jsonl')).read_text()
    return [
        json.loads(line) for line in text.splitlines() if line.endswith('}}')
    ]


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    """Runs in this process, since a new one spends seconds on imports."""

    def run(script, *arguments):
        monkeypatch.setattr(
            sys, 'argv', ['', '--quick', '--out', str(tmp_path), *arguments]
        )
        runpy.run_path(str(script), run_name='__main__')

    return run


@pytest.mark.parametrize('script', SCRIPTS, ids=lambda path: path.stem)
def test_quick_mode(script, tmp_path, run_script, capsys):
    run_script(script)
    assert 'quick' in capsys.readouterr().out.split('| ---')[0].splitlines()[-1]
    values = [
        value for row in rows(tmp_path) for value in row['scores'].values()
    ]
    assert values and all(map(math.isfinite, values))
    assert (tmp_path / f'{script.stem}-quick.png').exists()


def test_a_run_resumes(tmp_path, run_script):
    def run(*methods):
        run_script(
            ROOT / 'benchmark' / 'cold_accuracy.py', '--methods', *methods
        )
        return rows(tmp_path)

    first = run('MLP')
    with next(tmp_path.glob('*.jsonl')).open('a') as file:
        file.write('\n{"dataset": "qui')
    both = run('MLP', 'GLNN')
    assert both[:1] == first and [row['method'] for row in both] == [
        'MLP',
        'GLNN',
    ]

import json

import pytest

from helpers import ROOT, python

pytest.importorskip('yacs')
pytest.importorskip('lightning')


@pytest.mark.parametrize('model', ['ntsformer', 'cocomg'])
def test_a_run_from_yaml_learns(model, tmp_path):
    examples = ROOT / 'docs' / 'examples'
    python(
        examples / 'graphgym_run.py',
        '--cfg',
        examples / 'graphgym.yaml',
        'model.type',
        model,
        cwd=tmp_path,
    )
    lines = next(tmp_path.glob('**/val/stats.json')).read_text().splitlines()
    assert (
        max(json.loads(line)['accuracy'] for line in lines) > 0.4
    )  # Chance: 0.2.

import json

import pytest

from helpers import python, whole_graph
from torch_geometric_cold import ColdStartEmbedder
from torch_geometric_cold.__main__ import main
from torch_geometric_cold.data import save_graph


def scores(out, *arguments):
    main([*map(str, arguments), '--out', str(out)])
    return json.loads((out / 'scores.json').read_text())


def test_a_graph_file_without_labels(tmp_path):
    data = whole_graph()
    del data.y
    save_graph(data, tmp_path / 'graph.pt')
    found = scores(tmp_path / 'out', tmp_path / 'graph.pt')
    assert (
        list(found) == ['embedder']
        and found['embedder']['model']['neighbor_auc'] > 0.55
    )
    assert ColdStartEmbedder.load(tmp_path / 'out' / 'embedder.pt').transform(
        data
    ).shape == (300, 64)


def test_errors_are_one_line(tmp_path):
    (tmp_path / 'table.csv').write_text('a,b\n')
    with pytest.raises(SystemExit, match='neither a file nor'):
        main(['nothing'])
    with pytest.raises(SystemExit, match='not a graph file'):
        main([str(tmp_path / 'table.csv')])


def test_acm(real_data, tmp_path, capsys):
    found = scores(tmp_path, 'ACM', '--root', real_data)
    total = found['classifier']['groups']['all']
    # 302 test nodes cannot show a lead of one point; the benchmark does that.
    assert total['high'] > 0 and total['model'] > 0.89
    assert found['embedder']['model']['nmi'] > 0.6
    assert found['classifier']['verdict'] in capsys.readouterr().out


def test_films(real_data, tmp_path):
    groups = scores(
        tmp_path, real_data / 'films' / 'films.pt', '--labeled', 0.2
    )['classifier']['groups']
    assert groups['all']['high'] > 0 and groups['all']['model'] > 0.45
    assert {'x_text missing', 'x_image missing', 'none missing'} < set(groups)


def test_importing_loads_nothing_optional():
    loaded = python(
        '-c',
        """
import sys, torch_geometric
before = set(sys.modules)
import torch_geometric_cold.datasets, torch_geometric_cold.evaluation
print(*{name.split('.')[0] for name in set(sys.modules) - before})
""",
    ).stdout.split()
    assert not set(loaded) & {
        'matplotlib',
        'onnx',
        'onnxscript',
        'yacs',
        'lightning',
        'pandas',
    }

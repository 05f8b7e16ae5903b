"""What a careful user would do to a matrix in scikit-learn. It shares nothing
with the estimators' encoder, so that a fault there shows in a report.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    QuantileTransformer,
    StandardScaler,
)

#: Columns that are filled less often than this are words or flags.
DENSE_SHARE = 0.65
#: Trees get at most this many dense columns, and this many of the sparse.
TREE_COLUMNS = 48, 100
#: Unranked columns are clipped this many deviations out: far enough to follow a
#: trend into the future, while one wild cell does little harm.
REACH = 10


class Preprocessor:
    """Prepares one modality for linear models and for trees."""

    def __init__(self, x: sp.csr_array) -> None:
        self.used, count = np.unique(x.indices[x.data != 0], return_counts=True)
        filled = np.isin(self.used, x.indices[np.abs(x.data) > 0])  # Not NaN.
        self.used, count = self.used[filled], count[filled]
        is_dense = count > DENSE_SHARE * x.shape[0]
        graded = np.isin(self.used, x.indices[(x.data != 0) & (x.data != 1)])
        if graded.sum() < 20:  # Amounts beside flags.
            is_dense |= graded
        # A few columns are no vocabulary, and their sizes count.
        is_dense |= (~is_dense).sum() < 20
        self.is_dense = is_dense
        self.common = np.argsort(-count[~is_dense], kind='stable')[
            : TREE_COLUMNS[1]
        ]
        dense, words = self._split(x)
        self.scale: Any = None
        self.standardize: Any = None
        self.compress: Any = None
        if dense.shape[1] > 0:
            quantiles = QuantileTransformer(
                n_quantiles=min(len(dense), 50),
                output_distribution='normal',
                random_state=0,
            )
            impute = SimpleImputer(
                strategy='median', add_indicator=True, keep_empty_features=True
            )
            wide = dense.shape[1] > 200  # An embedding, which needs no ranks.
            self.scale = make_pipeline(
                *[quantiles][wide:], impute, StandardScaler()
            ).fit(dense)
            # Ranks end with the training values, and a trend does not.
            if not wide:
                steps = clone(impute), StandardScaler()
                self.standardize = make_pipeline(*steps).fit(dense)
            if dense.shape[1] > TREE_COLUMNS[0] < len(dense):
                self.compress = PCA(TREE_COLUMNS[0], random_state=0).fit(
                    self.scale.transform(dense)
                )
        if words.shape[1] > 0:
            self.tfidf = TfidfTransformer().fit(words)
            self.plain = MaxAbsScaler().fit(words)

    def __call__(self, x: sp.csr_array, present: np.ndarray) -> dict[str, Any]:
        """Returns the rows as ``tfidf`` and ``trees``, and where they differ
        from the first, as ``counts`` and ``unranked``.
        """
        dense, words = self._split(x)

        def weigh(x: np.ndarray) -> np.ndarray:
            return x / np.sqrt(max(x.shape[1] / 16, 1)) / 3 * present[:, None]

        linear, trees = np.zeros((len(dense), 0)), dense
        if self.scale is not None:
            scaled = self.scale.transform(dense).clip(-5, 5)
            linear = weigh(scaled)
            if self.compress is not None:
                trees = self.compress.transform(scaled)
        out: dict[str, Any] = {'tfidf': linear}
        if self.standardize is not None:
            scaled = self.standardize.transform(dense).clip(-REACH, REACH)
            out['unranked'] = weigh(scaled)
        if words.shape[1] > 0:
            tfidf = self.tfidf.transform(words)
            out = {form: _beside(part, tfidf) for form, part in out.items()}
            out['counts'] = _beside(linear, self.plain.transform(words) / 3)
            trees = np.c_[trees, words[:, self.common].toarray(), words.sum(1)]
        return out | {'trees': np.where(present[:, None], trees, np.nan)}

    def _split(self, x: sp.csr_array) -> tuple[np.ndarray, sp.csr_array]:
        """Keeps the columns that training met, however many are empty."""
        place = np.searchsorted(self.used, x.indices)
        met = np.isin(x.indices, self.used)
        row = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        x = sp.csr_array(
            (x.data[met], (row[met], place[met])), (x.shape[0], len(self.used))
        )
        words = x[:, ~self.is_dense]
        words.data = np.sign(words.data) * np.log1p(np.abs(words.data))
        words.data = np.nan_to_num(words.data)
        return x[:, self.is_dense].toarray().astype(float), words


def _beside(dense: np.ndarray, words: Any) -> sp.csr_array:
    return sp.hstack([sp.csr_array(dense), words], 'csr')


def side_by_side(parts: list[dict[str, Any]], form: str) -> Any:
    blocks = [part.get(form, part['tfidf']) for part in parts]
    blocks.append(
        np.zeros((blocks[0].shape[0], 1))
    )  # No model takes no column.
    if not any(map(sp.issparse, blocks)):
        return np.hstack(blocks)
    x = sp.hstack([sp.csr_array(block) for block in blocks], 'csr')
    return sp.csr_matrix(
        (x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), x.shape
    )
